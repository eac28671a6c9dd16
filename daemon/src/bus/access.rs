//! Who is calling over the bus, and what polkit says of them.

use std::collections::HashMap;
use std::sync::Arc;

use warden_sys::socket::Peer;
use zbus::Connection;
use zbus::fdo::{DBusProxy, Error, Result};
use zbus::message::{Flags, Header};
use zbus::proxy::CacheProperties;
use zbus_polkit::policykit1::{AuthorityProxy, CheckAuthorizationFlags, Subject};

use crate::caller::{Caller, Door, Seat, Use};
use crate::state::Daemon;

/// One call, which counts as a connection of its user while it lasts.
pub struct Visit {
    pub daemon: Arc<Daemon>,
    pub caller: Caller,
    _seat: Seat,
}

fn failed(error: impl Into<anyhow::Error>) -> Error {
    Error::Failed(format!("{:#}", error.into()))
}

impl Visit {
    pub async fn begin(
        daemon: &Arc<Daemon>,
        bus: &Connection,
        header: &Header<'_>,
    ) -> Result<Self> {
        let unknown = || Error::AccessDenied("the bus does not say who you are".into());
        let sender = header.sender().ok_or_else(unknown)?.clone();
        let driver = DBusProxy::builder(bus)
            .cache_properties(CacheProperties::No)
            .build()
            .await?;
        let credentials = driver.get_connection_credentials(sender.into()).await?;
        let (uid, pid) = credentials
            .unix_user_id()
            .zip(credentials.process_id())
            .ok_or_else(unknown)?;
        // The bus does not tell the primary group from the others.
        let groups = credentials.into_unix_group_ids().unwrap_or_default();
        let gid = groups
            .first()
            .copied()
            .or_else(|| warden_sys::creds::group_of(uid))
            .ok_or_else(unknown)?;
        let caller = Caller {
            peer: Peer {
                pid: pid as i32,
                uid,
                gid,
                groups,
            },
            door: Door::Bus,
        };
        caller
            .ensure_outside_runs()
            .map_err(|error| Error::AccessDenied(error.to_string()))?;
        let seat = Seat::take(daemon, &caller, Use::Connection)
            .map_err(|error| Error::LimitsExceeded(error.to_string()))?;
        Ok(Self {
            daemon: Arc::clone(daemon),
            caller,
            _seat: seat,
        })
    }

    /// Does `work` on a thread of its own, so that it holds up no other call.
    pub async fn carry_out<T: Send + 'static>(
        self,
        work: impl FnOnce(&Daemon, &Caller) -> anyhow::Result<T> + Send + 'static,
    ) -> Result<T> {
        let (done, result) = futures_channel::oneshot::channel();
        let visit = move |visit: Self| drop(done.send(work(&visit.daemon, &visit.caller)));
        std::thread::Builder::new()
            .spawn(move || visit(self))
            .map_err(failed)?;
        result.await.map_err(failed)?.map_err(failed)
    }
}

/// Fails unless polkit allows the sender `org.warden.Warden1.ACTION`. Its rules can look up `details`.
pub async fn authorise(
    bus: &Connection,
    header: &Header<'_>,
    action: &str,
    details: &[(&str, &str)],
) -> Result<()> {
    let action = format!("{}.{action}", super::NAME);
    let may_ask = header
        .primary()
        .flags()
        .contains(Flags::ALLOW_INTERACTIVE_AUTH);
    let flags = if may_ask {
        CheckAuthorizationFlags::ALLOW_USER_INTERACTION
    } else {
        CheckAuthorizationFlags::empty()
    };
    let (subject, details) = (
        Subject::new_for_message_header(header).map_err(failed)?,
        HashMap::from_iter(details.iter().copied()),
    );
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
