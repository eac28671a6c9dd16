//! One call on the bus: who makes it, and whether polkit and the table of requests allow it.

use std::collections::HashMap;
use std::sync::Arc;

use warden_protocol::{Reply, Request, text};
use warden_sys::socket::Peer;
use zbus::Connection;
use zbus::fdo::{DBusProxy, Error, Result};
use zbus::message::{Flags, Header};
use zbus::proxy::CacheProperties;
use zbus_polkit::policykit1::{AuthorityProxy, CheckAuthorizationFlags, Subject};

use crate::access::{self, Authorized};
use crate::caller::{Caller, Transport};
use crate::parts::Parts;
use crate::server::requests;
use crate::slots::{Purpose, Slot};

/// The service's name on the bus, with which its polkit actions begin too.
pub const NAME: &str = "org.warden.Warden1";

/// It counts as a connection of its user while it lasts.
pub struct Call {
    pub parts: Arc<Parts>,
    pub caller: Caller,
    _slot: Slot,
}

pub fn failed(error: impl Into<anyhow::Error>) -> Error {
    Error::Failed(format!("{:#}", error.into()))
}

async fn sender_of(bus: &Connection, header: &Header<'_>) -> Result<Peer> {
    let unknown = || Error::AccessDenied("the bus does not say who you are".into());
    let sender = header.sender().ok_or_else(unknown)?.clone();
    let driver = DBusProxy::builder(bus)
        .cache_properties(CacheProperties::No)
        .build()
        .await?;
    let credentials = driver.get_connection_credentials(sender.into()).await?;
    let uid = credentials.unix_user_id().ok_or_else(unknown)?;
    let pid = credentials.process_id().ok_or_else(unknown)?;
    // The bus does not tell the primary group from the others.
    let groups = credentials.into_unix_group_ids().unwrap_or_default();
    let gid = groups
        .first()
        .copied()
        .or_else(|| warden_sys::creds::group_of(uid));
    Ok(Peer {
        pid: pid.try_into().map_err(failed)?,
        uid,
        gid: gid.ok_or_else(unknown)?,
        groups,
    })
}

/// What polkit's rules can look up about a request.
fn polkit_details(request: &Request) -> Vec<(&'static str, String)> {
    match request {
        Request::Answer { card, answer, .. } => vec![
            ("card", text::visible(card)),
            ("answer", answer.name().into()),
        ],
        Request::Stop { run } => vec![("run", text::visible(run))],
        _ => Vec::new(),
    }
}

async fn ask_polkit(
    bus: &Connection,
    header: &Header<'_>,
    action: &str,
    request: &Request,
) -> Result<()> {
    let action = format!("{NAME}.{action}");
    let flags = if header
        .primary()
        .flags()
        .contains(Flags::ALLOW_INTERACTIVE_AUTH)
    {
        CheckAuthorizationFlags::ALLOW_USER_INTERACTION
    } else {
        CheckAuthorizationFlags::empty()
    };
    let subject = Subject::new_for_message_header(header).map_err(failed)?;
    let details = polkit_details(request);
    let details: HashMap<&str, &str> = details
        .iter()
        .map(|(key, value)| (*key, value.as_str()))
        .collect();
    let polkit = AuthorityProxy::builder(bus)
        .cache_properties(CacheProperties::No)
        .build()
        .await?;
    match polkit
        .check_authorization(&subject, &action, &details, flags, "")
        .await
    {
        Ok(result) if result.is_authorized => Ok(()),
        Ok(result) if result.is_challenge => Err(Error::InteractiveAuthorizationRequired(format!(
            "polkit wants authentication for {action}"
        ))),
        Ok(_) => Err(Error::AccessDenied(format!(
            "polkit does not allow you {action}"
        ))),
        Err(error) => Err(Error::AccessDenied(format!(
            "polkit could not be asked about {action}: {error}"
        ))),
    }
}

impl Call {
    /// Every method that reads or changes anything of the daemon's begins here.
    pub async fn begin(
        parts: &Arc<Parts>,
        bus: &Connection,
        header: &Header<'_>,
        request: Request,
    ) -> Result<(Self, Authorized)> {
        let caller = Caller::new(sender_of(bus, header).await?, Transport::Bus);
        // The table says so too, but a run must not even have polkit prompt the owner.
        access::ensure_outside_runs(&caller)
            .map_err(|error| Error::AccessDenied(error.to_string()))?;
        let slot = parts
            .slots
            .take(caller.peer.uid, Purpose::Connection)
            .map_err(|error| Error::LimitsExceeded(error.to_string()))?;
        if let Some(action) = access::polkit_action(&request) {
            ask_polkit(bus, header, action, &request).await?;
        }
        let authorized = access::authorize(request, &caller, &*parts.facts).map_err(failed)?;
        let call = Self {
            parts: Arc::clone(parts),
            caller,
            _slot: slot,
        };
        Ok((call, authorized))
    }

    /// Does `work` on a thread of its own, so that it holds up no other call.
    pub async fn in_thread<T: Send + 'static>(
        self,
        work: impl FnOnce(&Self) -> anyhow::Result<T> + Send + 'static,
    ) -> Result<T> {
        let (done, result) = futures_channel::oneshot::channel();
        std::thread::Builder::new()
            .spawn(move || drop(done.send(work(&self))))
            .map_err(failed)?;
        result.await.map_err(failed)?.map_err(failed)
    }

    /// Does what the same request does on the socket.
    pub async fn handle(self, request: Authorized) -> Result<Reply> {
        self.in_thread(|call| requests::handle(&call.parts, &call.caller, request))
            .await
    }
}
