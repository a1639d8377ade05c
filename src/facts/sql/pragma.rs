//! SQLite's `PRAGMA`, where `name(value)` sets a value for some names and asks about it for others.

use sqlparser::tokenizer::Token;

/// The pragmas that only read, whatever their argument.
const REPORTS: &str = "collation_list compile_options database_list foreign_key_check foreign_key_list \
    function_list index_info index_list index_xinfo integrity_check module_list pragma_list quick_check \
    table_info table_list table_xinfo data_version freelist_count page_count";

/// The pragmas that only read if they are given no value.
const SETTINGS: &str = "application_id auto_vacuum automatic_index busy_timeout cache_size cache_spill \
    defer_foreign_keys encoding foreign_keys journal_mode journal_size_limit locking_mode mmap_size \
    page_size query_only read_uncommitted recursive_triggers schema_version secure_delete synchronous \
    temp_store trusted_schema user_version wal_autocheckpoint";

/// Whether the pragma only reads when it is used as a table-valued function, which cannot set a value.
pub(super) fn is_a_report(name: &str) -> bool {
    super::listed(REPORTS, name) || super::listed(SETTINGS, name)
}

/// Whether the tokens after `PRAGMA` only read. `None` if they are not a well-formed pragma.
pub(super) fn only_reads(tokens: &[Token]) -> Option<bool> {
    let ([Token::Word(_), Token::Period, Token::Word(name), rest @ ..] | [Token::Word(name), rest @ ..]) =
        tokens
    else {
        return None;
    };
    match rest {
        [] => Some(is_a_report(&name.value)),
        [Token::LParen, _, Token::RParen] | [Token::Eq, _] => Some(super::listed(REPORTS, &name.value)),
        [Token::LParen, _, _, Token::RParen] | [Token::Eq, _, _] => Some(false),
        _ => None,
    }
}
