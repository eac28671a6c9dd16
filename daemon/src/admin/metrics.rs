//! `wardend metrics`.

use std::io::{BufRead, Read, Write, stdin, stdout};

use anyhow::Result;
use warden_protocol::{Reply, Request, daemon, unexpected};

const MAX_REQUEST: u64 = 16 << 10;

fn page() -> Result<String> {
    match daemon::connect()?.request(&Request::Metrics)? {
        Reply::Metrics(page) => Ok(page),
        _ => Err(unexpected().into()),
    }
}

pub fn metrics(as_http: bool) -> Result<u8> {
    if !as_http {
        stdout().write_all(page()?.as_bytes())?;
        return Ok(0);
    }
    // Every request gets the same reply, so it is only read to its end.
    for line in stdin().lock().take(MAX_REQUEST).split(b'\n') {
        if line?.trim_ascii().is_empty() {
            break;
        }
    }
    let (status, body) = match page() {
        Ok(page) => ("200 OK", page),
        Err(error) => ("503 Service Unavailable", format!("{error:#}\n")),
    };
    let headers = format!(
        "Content-Type: text/plain; version=0.0.4; charset=utf-8\r\nContent-Length: {}\r\nConnection: close",
        body.len()
    );
    write!(stdout(), "HTTP/1.1 {status}\r\n{headers}\r\n\r\n{body}")?;
    Ok(0)
}
