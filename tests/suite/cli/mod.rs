//! The command line, and the examples in the manual.

mod commands;
mod config;
mod docs;
mod doctor;
mod output;
