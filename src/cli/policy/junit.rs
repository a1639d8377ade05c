//! Test results as the JUnit XML that CI systems read.

use super::failure::describe;
use crate::contract::text::printable;
use crate::harness::testing::Test;
use crate::scenario::Failure;

/// A `problem` with the run as a whole, such as low coverage, becomes one more failed test.
pub(super) fn document(tests: &[Test], problem: Option<String>) -> String {
    let whole = problem.map(|message| Test {
        file: "seamgate".into(),
        line: None,
        name: "policy test".into(),
        failure: Some(Failure { message, ..Failure::default() }),
        took: None,
    });
    let all: Vec<_> = tests.iter().chain(&whole).collect();
    let mut xml = format!(
        "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites name=\"seamgate\" {}>\n",
        counts(&all)
    );
    for suite in all.chunk_by(|a, b| a.file == b.file) {
        let file = suite.first().map(|test| escaped(&test.file)).unwrap_or_default();
        xml += &format!("  <testsuite name=\"{file}\" {}>\n", counts(suite));
        for test in suite {
            let name = escaped(&test.name);
            let seconds = test.took.unwrap_or_default().as_secs_f64();
            xml += &format!(r#"    <testcase name="{name}" classname="{file}" time="{seconds:.3}""#);
            xml += &test.failure.as_ref().map_or("/>\n".into(), |failure| {
                let text = escaped(&describe(test, failure));
                let message = text.lines().next().unwrap_or_default();
                format!(">\n      <failure message=\"{message}\">{text}</failure>\n    </testcase>\n")
            });
        }
        xml += "  </testsuite>\n";
    }
    xml + "</testsuites>\n"
}

fn counts(tests: &[&Test]) -> String {
    let failures = tests.iter().filter(|test| test.failure.is_some()).count();
    format!(r#"tests="{}" failures="{failures}" errors="0""#, tests.len())
}

/// XML cannot hold most control characters, even as character references, so they are written as escapes.
fn escaped(text: &str) -> String {
    let entities = [('&', "&amp;"), ('<', "&lt;"), ('>', "&gt;"), ('"', "&quot;")];
    let text = printable(text).replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}");
    entities.into_iter().fold(text, |text, (character, entity)| text.replace(character, entity))
}
