//! Records the files that a command line names.

use super::walk::Walk;
use super::word::{Certainty, Word};
use super::{Access, Touched, is_listed};
use crate::facts::{glob, path};

const MAX_PATHS: usize = 512;
const HARMLESS_DEVICES: &str =
    "/dev/null /dev/stdout /dev/stderr /dev/tty /dev/zero /dev/random /dev/urandom";

impl Walk<'_> {
    pub(super) fn touch_all(&mut self, files: &[Word], access: Access) {
        files.iter().filter(|file| file.text != "-").for_each(|file| self.touch(file, access));
    }

    /// Records a word that may or may not be a path.
    pub(super) fn mention(&mut self, word: &Word) {
        if !word.is_certain() || !(word.text.contains('\n') || word.text.len() > path::MAX_BYTES) {
            self.touch(word, Access::Use);
        }
    }

    pub(super) fn touch(&mut self, word: &Word, access: Access) {
        let text = word.text.as_str();
        let sure = match word.certainty {
            Certainty::Known => true,
            Certainty::Found => access <= Access::Use,
            Certainty::Vague => access == Access::List,
            Certainty::Unknown | Certainty::Unbounded => false,
        };
        if !sure || text.len() > path::MAX_BYTES || self.state.folders.is_empty() {
            self.mark_unknown();
        }
        let harmless = is_listed(text, HARMLESS_DEVICES) && access != Access::Delete
            || text == "/dev/stdin" && access == Access::Read;
        if harmless || text.is_empty() || text.len() > path::MAX_BYTES {
            return;
        }
        let placed = word.certainty < Certainty::Unknown;
        let lost = self.state.folders.is_empty().then_some(&self.site.folder);
        let folders: Vec<_> = self.state.folders.iter().chain(lost).cloned().collect();
        // A glob that matches nothing yet is recorded by its stem, which still shows which files it is aimed
        // at.
        let unmatched = text.contains('*') && !folders.iter().any(|folder| folder.join(text).is_symlink());
        let name = if unmatched { glob::stem(text) } else { text.into() };
        for absolute in folders.iter().map(|folder| folder.join(&name)) {
            if self.facts.paths.len() >= MAX_PATHS {
                return self.mark_unknown();
            }
            if self.touched.insert((access, absolute.clone())) {
                let follow = access != Access::Delete || text.ends_with('/') || text.ends_with("/.");
                let mut file = self.site.describe(&absolute, follow);
                if !placed || lost.is_some() && !text.starts_with('/') {
                    file = path::PathFacts { names: vec![name.clone()], ..Default::default() };
                }
                self.facts.known &= file.known;
                self.facts.paths.push(Touched { access, file });
            }
        }
    }
}
