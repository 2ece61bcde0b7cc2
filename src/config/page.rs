//! Writes the reference part of `docs/configuration.md` from the table, and checks that the page is current.

use super::key::{Class, Key};
use super::table::{BROKER, TOPIC};
use std::fmt::Write;

const MARK: &str = "config::page -->\n";

#[test]
fn the_page_is_current() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/configuration.md");
    let page = std::fs::read_to_string(path).unwrap();
    let current = format!("{}{MARK}{}", page.split_once(MARK).unwrap().0, reference().unwrap());
    if std::env::var_os("UPDATE_DOCS").is_some() {
        std::fs::write(path, current).unwrap();
    } else {
        assert!(page == current, "{path} is stale: run UPDATE_DOCS=1 cargo test --lib config::page");
    }
}

fn reference() -> Result<String, std::fmt::Error> {
    let mut page = String::from("\n## Broker keys\n\n| Key | Values | Default | Meaning |\n|---|---|---|---|\n");
    for key in BROKER.keys.iter().filter(|key| key.synonyms.is_empty()) {
        if let Class::Honoured(text) = key.class {
            writeln!(page, "| `{}` | {} | {} | {text} |", key.name, values(key), default(key))?;
        }
    }
    page +=
        "\n## Topic keys\n\nThe broker keys give the default, strongest first. The first can be changed at run time.\n";
    page += "\n| Key | Broker keys | Values | Default | Meaning |\n|---|---|---|---|---|\n";
    for key in &TOPIC.keys {
        if let Class::Honoured(text) = key.class {
            let synonyms = code_list(key.synonyms.iter().copied());
            writeln!(page, "| `{}` | {synonyms} | {} | {} | {text} |", key.name, values(key), default(key))?;
        }
    }
    page += "\n## Refused keys\n";
    lists(&mut page, |class| if let Class::Refused(reason) = class { Some(reason) } else { None })?;
    page += "\n## Ignored keys\n";
    lists(&mut page, |class| if let Class::Ignored(reason) = class { Some(reason) } else { None })?;
    Ok(page)
}

/// A paragraph for each reason.
fn lists(page: &mut String, reason_of: fn(Class) -> Option<&'static str>) -> std::fmt::Result {
    let mut seen = Vec::new();
    for reason in TOPIC.keys.iter().chain(&BROKER.keys).filter_map(|key| reason_of(key.class)) {
        if seen.contains(&reason) {
            continue;
        }
        seen.push(reason);
        writeln!(page, "\n**{}{}.**\n", reason[..1].to_uppercase(), &reason[1..])?;
        for (scope, table) in [("Topic", &TOPIC), ("Broker", &BROKER)] {
            let names =
                code_list(table.sorted().filter(|key| reason_of(key.class) == Some(reason)).map(|key| key.name));
            if !names.is_empty() {
                writeln!(page, "- {scope}: {names}")?;
            }
        }
    }
    Ok(())
}

fn values(key: &Key) -> String {
    format!("{}, {}", format!("{:?}", key.kind).to_lowercase(), key.range).trim_end_matches(", ").to_owned()
}

fn default(key: &Key) -> String {
    code_list(key.default.into_iter().filter(|default| !default.is_empty()))
}

fn code_list<'a>(names: impl Iterator<Item = &'a str>) -> String {
    names.map(|name| format!("`{name}`")).collect::<Vec<_>>().join(", ")
}
