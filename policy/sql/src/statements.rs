//! What one statement does, by its syntax tree.

use sqlparser::ast::{CopySource, CopyTarget, Query, SetExpr, Statement};
use sqlparser::dialect::{GenericDialect, MySqlDialect, PostgreSqlDialect, SQLiteDialect};
use sqlparser::parser::{Parser, ParserError};
use warden_policy::sql::{Action, Dialect, Harm};

use crate::keywords::Keywords;

/// The longest statement that is parsed, in bytes and without its strings and comments.
const MAX_STATEMENT: usize = 64 << 10;
const MAX_NESTING: usize = 48;

fn parse(dialect: Dialect, text: &str) -> Result<Vec<Statement>, ParserError> {
    if text.len() > MAX_STATEMENT {
        return Err(ParserError::RecursionLimitExceeded);
    }
    let parser = match dialect {
        Dialect::Postgresql => Parser::new(&PostgreSqlDialect {}),
        Dialect::Mysql => Parser::new(&MySqlDialect {}),
        Dialect::Sqlite => Parser::new(&SQLiteDialect {}),
        Dialect::Generic | Dialect::Other => Parser::new(&GenericDialect {}),
    };
    parser
        .with_recursion_limit(MAX_NESTING)
        .try_with_sql(text)?
        .parse_statements()
}

fn severity(action: &Action) -> Harm {
    match action {
        Action::Harms(harm, _) => *harm,
        _ => Harm::Drops,
    }
}

fn worst(actions: impl IntoIterator<Item = Option<Action>>) -> Option<Action> {
    actions.into_iter().flatten().max_by_key(severity)
}

fn of_inner(statement: &Statement) -> Option<Action> {
    of_statement(statement, &Keywords::of(&statement.to_string()))
}

fn of_body(body: &SetExpr) -> Option<Action> {
    match body {
        SetExpr::Select(_) | SetExpr::Values(_) | SetExpr::Table(_) => None,
        SetExpr::Query(query) => of_query(query),
        SetExpr::SetOperation { left, right, .. } => worst([of_body(left), of_body(right)]),
        SetExpr::Insert(inner)
        | SetExpr::Update(inner)
        | SetExpr::Delete(inner)
        | SetExpr::Merge(inner) => of_inner(inner),
    }
}

/// Servers take a change only in the outermost `WITH`, so subqueries need no look.
fn of_query(query: &Query) -> Option<Action> {
    let tables = query.with.iter().flat_map(|with| &with.cte_tables);
    let actions = tables.map(|table| of_query(&table.query));
    worst(actions.chain([of_body(&query.body)]))
}

fn of_statement(statement: &Statement, keywords: &Keywords<'_>) -> Option<Action> {
    match statement {
        Statement::Query(query) => of_query(query),
        Statement::Delete(delete) if delete.selection.is_none() => Some(keywords.harm(Harm::Drops)),
        Statement::Explain {
            analyze, statement, ..
        } if *analyze || keywords.has("ANALYZE") || keywords.has("ANALYSE") => of_inner(statement),
        Statement::Explain { .. } => None,
        Statement::Prepare { statement, .. } => of_inner(statement),
        Statement::Declare { stmts, .. } => {
            let queries = stmts.iter().filter_map(|each| each.for_query.as_deref());
            worst(queries.map(of_query))
        }
        Statement::CreateTable(table) => {
            let filling = table.query.as_deref().and_then(of_query);
            worst([keywords.action_of_parsed(), filling])
        }
        Statement::Copy {
            target: CopyTarget::Program { .. },
            ..
        } => Some(Action::Unreadable),
        Statement::Copy {
            to: true, source, ..
        } => match source {
            CopySource::Query(query) => of_query(query),
            CopySource::Table { .. } => None,
        },
        _ => keywords.action_of_parsed(),
    }
}

/// `text` is one statement from the splitter. A harmless one gives `None`.
pub fn action(dialect: Dialect, text: &str) -> Option<Action> {
    let keywords = Keywords::of(text);
    let of_kind = match parse(dialect, text).as_deref() {
        Ok([statement]) => of_statement(statement, &keywords),
        Err(ParserError::RecursionLimitExceeded) => keywords.action().or(Some(Action::Unreadable)),
        // SQL Server needs no semicolon between statements.
        _ if dialect == Dialect::Generic => keywords.action().or(Some(Action::Unreadable)),
        _ => keywords.action(),
    };
    worst([keywords.side_effect(), of_kind])
}

/// As `action`, for psql's `\copy`, whose target is not written as SQL.
pub fn copy_action(text: &str) -> Option<Action> {
    let lower = text.to_ascii_lowercase();
    if let Some(end) = lower.rfind(" to ")
        && !Keywords::of(&text[end..]).has("PROGRAM")
        && !Keywords::of(&text[end..]).has("FROM")
    {
        return action(Dialect::Postgresql, &format!("{} TO STDOUT", &text[..end]));
    }
    Some(Keywords::of(text).harm(Harm::Changes))
}
