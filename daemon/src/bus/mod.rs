//! The system bus: a second door to the same operations. `docs/dbus.md` is the reference.

mod access;
mod connection;
mod interface;
mod signals;
mod values;

use std::sync::{Arc, mpsc};
use std::time::Duration;

use anyhow::Result;
use futures_lite::StreamExt;
use zbus::fdo::DBusProxy;

use self::interface::Warden;
use self::signals::Subscribers;
use crate::log;
use crate::state::Daemon;

const NAME: &str = "org.warden.Warden1";
const PATH: &str = "/org/warden/Warden1";
/// How long the start waits for the bus, so that the name is there once the service is.
const FIRST_TRY: Duration = Duration::from_secs(2);
const RETRY: Duration = Duration::from_secs(5);

/// Serves until the connection is lost.
async fn serve(daemon: &Arc<Daemon>, joined: &mpsc::Sender<()>) -> Result<()> {
    let subscribers = Subscribers::default();
    let warden = Warden {
        daemon: Arc::clone(daemon),
        subscribers: subscribers.clone(),
    };
    let (builder, _helper) = connection::open(daemon.is_unit)?;
    let connection = builder.serve_at(PATH, warden).build().await?;
    let bus = DBusProxy::new(&connection).await?;
    let mut departures = bus.receive_name_owner_changed_with_args(&[(2, "")]).await?;
    connection.request_name(NAME).await?;
    let _ = joined.send(());
    while let Some(departure) = departures.next().await {
        departure
            .args()
            .iter()
            .for_each(|left| subscribers.remove(left.name().as_str()));
    }
    subscribers.clear();
    Ok(())
}

/// Joins the bus, now or whenever it is there. The socket does not depend on it.
pub fn start(daemon: &Arc<Daemon>) -> Result<()> {
    let (daemon, (tried, first_try)) = (Arc::clone(daemon), mpsc::channel());
    std::thread::Builder::new().spawn(move || {
        let mut last_problem = String::new();
        loop {
            let problem = zbus::block_on(serve(&daemon, &tried))
                .map_or_else(|error| format!("{error:#}"), |()| "it went away".into());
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
