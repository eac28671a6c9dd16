//! `warden-bus`: connects the daemon to the system bus. Only the service starts it.

fn main() -> std::process::ExitCode {
    warden_protocol::exit::of_helper("warden-bus", warden_bus::serve())
}
