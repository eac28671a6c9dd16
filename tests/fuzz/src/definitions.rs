//! Workflows, recipes and templates, and the contracts in them. Each is read and planned, and none is run.

use std::fs;
use std::sync::LazyLock;

use serde_json::Value;
use warden_contracts::library::Library;
use warden_contracts::manifest::Keyring;
use warden_contracts::recipe::{Recipe, Request};
use warden_contracts::risk::Trust;
use warden_contracts::template::Template;
use warden_contracts::workflow::Workflow;
use warden_contracts::{Site, Subject, json};
use warden_protocol::places::UserFolders;

use crate::fixture::{SCRATCH, assert_printable, context};

static SITE: LazyLock<Site> = LazyLock::new(|| {
    let folder = || SCRATCH.clone();
    fs::write(SCRATCH.join("file"), "content").unwrap();
    let user = UserFolders {
        home: folder(),
        config: folder(),
        state: folder(),
    };
    Site {
        root: folder(),
        writable: Some(folder()),
        edition: warden_contracts::Edition::Current,
        folder: folder(),
        user,
        context: context(),
    }
});

static LIBRARY: LazyLock<Library> =
    LazyLock::new(|| Library::new(&[], Keyring::new(&[], &SITE).unwrap(), &SITE).unwrap());

fn request(document: &Value) -> Request {
    let value = |input: &Value| match input["type"].as_str() {
        Some("boolean" | "integer") => input["default"].clone(),
        _ => input["enum"].get(0).cloned().unwrap_or("file".into()),
    };
    let declared = document["inputs"].as_object().into_iter().flatten();
    let inputs = declared
        .map(|(name, input)| (name.clone(), value(input)))
        .collect();
    Request {
        inputs,
        allow_unverified: true,
        ..Request::default()
    }
}

fn check(subject: Subject) {
    let card = subject.question("fuzzer", "", &SITE);
    [card.what, card.reason, card.grants]
        .iter()
        .for_each(|line| assert_printable(line));
    subject
        .plan
        .contracts()
        .into_iter()
        .for_each(|(_, run)| drop(run.terms(run, &SITE)));
}

pub fn definitions(input: &[u8]) {
    let Ok(document) = json::parse(input) else {
        return;
    };
    let (file, request) = (SCRATCH.join("definition.json"), request(&document));
    fs::write(&file, input).unwrap();
    let subjects = [
        Recipe::read(&file, &LIBRARY.keys)
            .ok()
            .and_then(|it| it.subject(&request, &*LIBRARY, &SITE).ok()),
        Template::read(&file)
            .and_then(|it| it.warnings(&SITE).and(it.subject(&request, &SITE)))
            .ok(),
        Workflow::read(&file, &request, &LIBRARY, &SITE)
            .and_then(|it| it.subject(Trust::Unknown, &SITE))
            .ok(),
    ];
    subjects.into_iter().flatten().for_each(check);
}
