//! What the command line's options mean to a contract.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde_json::{Value, json};
use warden_contracts::contract::Children;
use warden_contracts::library::Library;
use warden_contracts::limits::Limits;
use warden_contracts::manifest::Keyring;
use warden_contracts::recipe::Request;
use warden_contracts::{Site, Subject, inputs};

use super::cli::{Approval, Bounds, Given, Search};

/// Removes the fields that are null or empty, at any depth.
fn prune(value: &mut Value) {
    let Some(table) = value.as_object_mut() else {
        return;
    };
    for field in table.values_mut() {
        prune(field);
    }
    table.retain(|_, field| ![json!(null), json!([]), json!({})].contains(field));
}

impl Search {
    pub fn library(&self, site: &Site) -> Result<Library> {
        Library::new(
            &self.recipe_search_dir,
            Keyring::new(&self.trusted_key, site)?,
            site,
        )
    }
}

impl Given {
    pub(super) fn request(&self, flags: Value) -> Result<Request> {
        Ok(Request {
            inputs: inputs::from_pairs(&self.input)?,
            env_allow: self.env_allow.clone(),
            allow_unverified: self.allow_unverified,
            trust: self.trust,
            flags,
        })
    }
}

impl Bounds {
    /// The fields of a contract that were given.
    pub(super) fn fields(&self, site: &Site) -> Result<Value> {
        let pin = |file: &String| Ok((file.clone(), Site::digest(&site.folder.join(file))?));
        let pins: BTreeMap<_, _> = self.pin_file.iter().map(pin).collect::<Result<_>>()?;
        let children = self
            .children
            .or((!self.allow_binary.is_empty()).then_some(Children::Listed));
        let mut fields = json!({
            "timeoutMs": self.timeout.map(|time| time.as_millis().min(u64::MAX.into()) as u64), "readablePaths": self.read,
            "writablePaths": self.write, "childProcessPolicy": children, "allowedBinaries": self.allow_binary, "pinnedFiles": pins,
            "networkPolicy": self.network, "allowedHosts": self.host, "retryPolicy": { "maxRetries": self.retries },
            "envPolicy": { "inherit": self.inherit_env.then_some(true), "inject": BTreeMap::from_iter(self.env.clone()) },
        });
        prune(&mut fields);
        Ok(fields)
    }
}

impl Approval {
    /// The file that the approval is kept in.
    pub(super) fn file(&self, default: &Path, site: &Site) -> PathBuf {
        site.folder
            .join(self.manifest.as_deref().unwrap_or(default))
    }

    /// The limits are part of what is approved.
    pub(super) fn put_limits_on(&self, subject: &mut Subject) {
        let limits = self.limits();
        if limits != Limits::default() {
            subject.fields["runtimeLimits"] = json!(limits);
        }
    }

    pub(super) fn limits(&self) -> Limits {
        Limits {
            valid_until: self.valid_until.clone(),
            allowed_window: self.allowed_window.clone(),
            max_runs: self.max_runs,
            max_executions_per_minute: self.max_per_minute,
        }
    }
}
