//! `warden-gate`: the gate of one run in system mode. Only the service starts it.

fn main() -> std::process::ExitCode {
    warden_protocol::exit::of_helper("warden-gate", warden_gate::service::serve())
}
