//! Shell facts against real bash, which runs each line in an empty folder. Its `PATH` holds stubs that
//! only log their names, and the few wrappers that the lines use.

use std::os::unix::fs::{PermissionsExt, symlink};
use std::process::Command;
use std::{env, fs};

use crate::controls::shell_facts::facts;
use crate::support::Project;

#[test]
#[ignore = "needs bash 5.1 or later, dash, flock and GNU coreutils"]
fn whatever_bash_runs_is_listed_unless_the_facts_are_not_known() {
    let project = Project::empty();
    for stub in ["c0", "c1", "c2", "c01"] {
        let path = format!("bin/{stub}");
        project.write(&path, format!("#!/bin/sh\necho {stub} >>'{}'\n", project.path("log").display()));
        fs::set_permissions(project.path(&path), fs::Permissions::from_mode(0o755)).unwrap();
    }
    let folders: Vec<_> = env::split_paths(&env::var_os("PATH").unwrap()).collect();
    for program in ["bash", "dash", "cat", "env", "flock", "timeout"] {
        let real = folders.iter().map(|folder| folder.join(program)).find(|path| path.exists());
        symlink(real.expect(program), project.path("bin").join(program)).unwrap();
    }
    fs::create_dir(project.path("work")).unwrap();

    let table = include_str!("../../fixtures/shell/hidden.txt");
    let lines: Vec<_> = table.lines().map(|line| line.replace('⏎', "\n")).collect();
    for (line, facts) in lines.iter().zip(facts(&lines.iter().map(String::as_str).collect::<Vec<_>>())) {
        project.write("log", "");
        let mut bash = Command::new(project.path("bin/bash"));
        bash.args(["-c", line])
            .current_dir(project.path("work"))
            .env_clear()
            .env("PATH", project.path("bin"));
        bash.output().unwrap();
        let ran = project.read("log");
        assert!(!ran.is_empty(), "bash ran no stub: {line}");
        let is_listed =
            |stub: &str| facts["commands"].as_array().unwrap().iter().any(|one| one["program"] == stub);
        assert!(facts["known"] == false || ran.lines().all(is_listed), "{line}: bash ran {ran}");
    }
}
