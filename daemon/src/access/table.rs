//! The table of who may send which request, on the socket, on D-Bus, and from a device.
//!
//! Neither `match` has a wildcard, so a new request does not compile until it has a row.

use warden_protocol::phone::Operation;
use warden_protocol::{Answer, Request};

/// Who may send a request. Only a gate is heard from inside a run, and a user's daemon hears only that user and root.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Sender<'a> {
    /// Every user. Each sees and changes only what is their own; root counts as the owner of everything,
    /// and an auditor sees everything.
    Anyone,
    /// Root, or in user mode the daemon's own user. Others get the error.
    Administrator {
        error: &'static str,
    },
    /// An administrator, or one of the policy's auditors.
    Auditor,
    /// The user who started this run, or root.
    RunOwner(&'a str),
    /// The very process that launched this run.
    Launcher(&'a str),
    /// The very process that is on record as this run's gate.
    Gate(&'a str),
    /// For a yes, one of this card's approvers. For a no, its owner too.
    Approver {
        card: &'a str,
        answer: Answer,
    },
    Nobody {
        error: &'static str,
    },
}

/// Where a request is served.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Via {
    Socket,
    Bus,
    Both,
    /// On the bus, polkit must also allow the sender `org.warden.Warden1.` and this action.
    BothWithPolkit(&'static str),
}

pub const NOT_SERVED: &str = "that request is not served here";

#[rustfmt::skip]
pub fn row(request: &Request) -> (Via, Sender<'_>) {
    use Request as R;
    use Sender::{Administrator, Anyone, Approver, Auditor, Gate, Launcher, Nobody, RunOwner};
    use Via::{Both, BothWithPolkit, Bus, Socket};

    match request {
        // Runs
        R::SystemPolicy                   => (Socket, Anyone),
        R::Launch { .. }                  => (Socket, Anyone),
        R::Attach { run }                 => (Socket, Gate(run)),
        R::Finish { run, .. }             => (Socket, Launcher(run)),
        R::Present { run }                => (Socket, Launcher(run)),
        R::Connect { run }                => (Socket, RunOwner(run)),
        R::Runs                           => (Both, Anyone),
        R::Stop { run }                   => (BothWithPolkit("stop"), RunOwner(run)),

        // Cards
        R::Cards                          => (Both, Anyone),
        R::Watch { .. }                   => (Both, Anyone),
        R::Answer { card, answer, .. }    => (BothWithPolkit("answer"), Approver { card, answer: *answer }),
        R::Ask { .. }                     => (Socket, Anyone),
        R::Post { .. }                    => (Socket, Anyone),
        R::Collect { .. }                 => (Socket, Anyone),

        // Actions as root. `elevation.rs` also requires an administrators' group of the user, and a yes to a card.
        R::Elevate { run: None, .. }      => (Socket, Anyone),
        R::Elevate { run: Some(run), .. } => (Socket, Gate(run)),

        // Verdicts. Clients of the socket judge for themselves, or ask the gate of their run.
        R::Check(_)                       => (Bus, Anyone),
        R::Consult(_)                     => (Socket, Nobody { error: NOT_SERVED }),
        R::Control(_)                     => (Socket, Nobody { error: NOT_SERVED }),

        // The service. On the socket only an administrator's reload reads the system layer.
        R::Status                         => (Both, Anyone),
        R::Reload                         => (BothWithPolkit("reload"), Anyone),
        R::Acknowledge                    => (Socket, Administrator { error: "this needs root" }),
        R::Halt { .. }                    => (Socket, Administrator { error: "this needs root" }),
        R::LiftHalt                       => (Socket, Administrator { error: "this needs root" }),
        R::Metrics                        => (Socket, Auditor),

        // The journal
        R::Query(_)                       => (Socket, Anyone),
        R::Recall(_)                      => (Socket, Anyone),
        R::History { .. }                 => (Socket, Anyone),
        R::Summary { .. }                 => (Socket, Anyone),
        R::RotateKey                      => (Socket, Administrator { error: "this needs root" }),
        R::Verify                         => (Socket, Anyone),
        R::Flush                          => (Socket, Anyone),
        R::Note(note) if note.event.is_from_client()
                                          => (Socket, Anyone),
        R::Note(_)                        => (Socket, Nobody { error: "only the daemon and its gates record that event" }),

        // Devices. A pairing belongs to the process that opened it, and a device to all of its users together.
        R::Pair { .. }                    => (Socket, Administrator { error: "pairing needs root; run `sudo wardend pair`" }),
        R::Claim                          => (Socket, Anyone),
        R::Confirm { .. }                 => (Socket, Anyone),
        R::Devices                        => (Socket, Anyone),
        R::Rename { .. }                  => (Socket, Anyone),
        R::Revoke { .. }                  => (Socket, Anyone),
    }
}

/// The action that polkit is asked about before a request from the bus is authorized.
pub fn polkit_action(request: &Request) -> Option<&'static str> {
    match row(request) {
        (Via::BothWithPolkit(action), _) => Some(action),
        _ => None,
    }
}

/// Which paired devices may send an operation. The web helper has no right of its own: it passes on what a device
/// has signed. A key that is not paired can only claim a pairing, with the secret from the owner's link.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum DeviceSender<'a> {
    AnyDevice,
    /// One that answers for the user of this run.
    OfRunOwner(&'a str),
    /// One that answers for the user of this card, or for one of its reviewers. A yes needs it to be among the approvers.
    OfOwnerOrReviewer(&'a str),
}

#[rustfmt::skip]
pub fn device_row(operation: &Operation) -> DeviceSender<'_> {
    match operation {
        Operation::Pair { .. }         => DeviceSender::AnyDevice,
        Operation::Sync { .. }         => DeviceSender::AnyDevice,
        Operation::Push { .. }         => DeviceSender::AnyDevice,
        Operation::Rename { .. }       => DeviceSender::AnyDevice,
        Operation::Unpair              => DeviceSender::AnyDevice,
        // It finds only the runs of the device's own users, which may have ended.
        Operation::Review { .. }       => DeviceSender::AnyDevice,
        Operation::Stop { run }        => DeviceSender::OfRunOwner(run),
        Operation::Pause { run }       => DeviceSender::OfRunOwner(run),
        Operation::Resume { run }      => DeviceSender::OfRunOwner(run),
        Operation::Answer { card, .. } => DeviceSender::OfOwnerOrReviewer(card),
    }
}
