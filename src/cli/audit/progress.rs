//! A progress bar on stderr, drawn only on a terminal.

use indicatif::{ProgressBar, ProgressStyle};

use crate::auditor::Progress;

pub(super) fn with_bar<T>(verb: &'static str, work: impl FnOnce(Progress<'_>) -> T) -> T {
    let style = ProgressStyle::with_template("{msg} {wide_bar} {human_pos}/{human_len} records, {eta} left");
    let bar = ProgressBar::no_length().with_message(verb);
    bar.set_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()));
    let result = work(Progress(Some(&|done, total| {
        bar.set_length(total);
        bar.set_position(done);
    })));
    bar.finish_and_clear();
    result
}
