//! The system bus: a second way to send some of the socket's requests. `docs/dbus.md` is the reference.

mod call;
mod connection;
mod interface;
mod subscriptions;
mod values;

use std::sync::{Arc, mpsc};
use std::time::Duration;

use anyhow::Result;
use futures_lite::StreamExt;
use zbus::fdo::DBusProxy;

use self::call::NAME;
use self::interface::Warden;
use self::subscriptions::Subscriptions;
use crate::parts::Parts;
use crate::util::log;

const PATH: &str = "/org/warden/Warden1";
/// How long the start waits for the bus, so that the name is there once the service is.
const FIRST_TRY: Duration = Duration::from_secs(2);
const RETRY: Duration = Duration::from_secs(5);
/// Its place in `NameOwnerChanged`. It is empty when a name has left the bus.
const NEW_OWNER_ARGUMENT: u8 = 2;

/// Serves until the connection is lost.
async fn serve(parts: &Arc<Parts>, joined: &mpsc::Sender<()>) -> Result<()> {
    let subscriptions = Subscriptions::default();
    let warden = Warden {
        parts: Arc::clone(parts),
        subscriptions: subscriptions.clone(),
    };
    let (builder, _helper) = connection::open(parts.is_unit)?;
    let connection = builder.serve_at(PATH, warden).build().await?;
    let bus = DBusProxy::new(&connection).await?;
    let mut departures = bus
        .receive_name_owner_changed_with_args(&[(NEW_OWNER_ARGUMENT, "")])
        .await?;
    connection.request_name(NAME).await?;
    let _ = joined.send(());
    while let Some(departure) = departures.next().await {
        if let Ok(left) = departure.args() {
            subscriptions.remove(left.name().as_str());
        }
    }
    subscriptions.clear();
    Ok(())
}

/// Joins the bus, now or whenever it is there. The socket does not depend on it.
pub fn start(parts: &Arc<Parts>) -> Result<()> {
    let parts = Arc::clone(parts);
    let (tried, first_try) = mpsc::channel();
    std::thread::Builder::new().spawn(move || {
        let mut last_problem = String::new();
        loop {
            let problem = match zbus::block_on(serve(&parts, &tried)) {
                Ok(()) => "it went away".into(),
                Err(error) => format!("{error:#}"),
            };
            let _ = tried.send(());
            if problem != last_problem {
                log(format_args!("not on the system bus: {problem}"));
            }
            last_problem = problem;
            std::thread::sleep(RETRY);
        }
    })?;
    let _ = first_try.recv_timeout(FIRST_TRY);
    Ok(())
}
