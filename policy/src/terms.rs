//! What a contract takes away from the policy.

use warden_protocol::Layer;

use crate::lists::Entry;
use crate::{Access, Policy, paths};

impl Policy {
    pub(crate) fn is_within_terms(&self, path: &[u8], access: Access) -> bool {
        self.context.terms.as_ref().is_none_or(|terms| {
            let readable = terms.readable.iter().filter(|_| access == Access::Read);
            terms
                .writable
                .iter()
                .chain(readable)
                .any(|place| paths::is_within(path, place))
        })
    }

    /// Outside its paths, a contract leaves what toolchains and harnesses need, and a scratch folder of the run's own.
    pub(crate) fn terms_keep(&self, grant: &Entry, path: &[u8], access: Access) -> bool {
        let is_for_tools = || {
            let is_shared_scratch =
                grant.pattern.base == "/tmp" || grant.pattern.base == "/var/tmp";
            let is_installation =
                access == Access::Read && paths::name(&grant.pattern.base) == b"node_modules";
            (grant.origin.layer == Layer::Builtin || is_installation)
                && !is_shared_scratch
                && !self.is_in_workspace(path)
        };
        self.is_within_terms(path, access) || is_for_tools()
    }
}
