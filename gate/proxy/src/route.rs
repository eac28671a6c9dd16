//! Finds what a connection of the run is, has it judged, and passes it on unread or serves it as HTTP.

use bstr::ByteSlice;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use hyper::Uri;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;
use warden_policy::hosts::{Endpoint, LOCALHOST, Passage, canonical};
use warden_proxy_client::messages::{Access, Destination, Protocol};

use crate::gate::Judge;
use crate::greeting::Greeting;
use crate::limits::HANDSHAKE_TIMEOUT;
use crate::revocation::Revocation;
use crate::session::{Failure, Session, Shared};
use crate::{http, origin, relay, upstream};

/// How long a peer is given to speak first, where it need not.
const OPTIONAL_GREETING_TIMEOUT: Duration = Duration::from_millis(200);
/// The same, where only the form of a client's refusal depends on it.
const REFUSED_GREETING_TIMEOUT: Duration = Duration::from_secs(1);
/// After this, a silent client on a port that is not the web's is taken to speak another protocol.
const SILENCE_TIMEOUT: Duration = Duration::from_secs(3);
const MAX_REQUEST_LINE: usize = 8 << 10;
const HTTP_PORT: u16 = 80;
const HTTPS_PORT: u16 = 443;

/// How a connection is passed on.
enum Route {
    /// Unread, to this socket.
    Splice(TcpStream, Protocol),
    /// As HTTP, request by request.
    Serve,
}

/// Where a client that knows of the proxy wants to go. A `CONNECT` is taken and answered; any other request is left.
async fn read_proxy_target(client: &mut TcpStream) -> io::Result<Endpoint> {
    let malformed = || io::Error::from(io::ErrorKind::InvalidData);
    Greeting::of(client).await?;
    let mut bytes = vec![0; MAX_REQUEST_LINE];
    let length = client.peek(&mut bytes).await?;
    // Only the request line is wanted, so there is no room for headers, and the error about that is expected.
    let mut request = httparse::Request::new(&mut []);
    let _ = request.parse(&bytes[..length]);
    let uri = Uri::try_from(request.path.ok_or_else(malformed)?).map_err(|_| malformed())?;
    if request.method == Some("CONNECT") {
        upstream::read_head(client).await?;
        client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
    }
    Ok(Endpoint {
        host: uri.host().and_then(canonical).ok_or_else(malformed)?,
        port: uri.port_u16().unwrap_or(HTTP_PORT),
    })
}

/// Which of the names that `/etc/hosts` gives an address the client meant, if any.
async fn choose_alias(
    client: &TcpStream,
    to: &Endpoint,
    aliases: Vec<String>,
) -> io::Result<Option<String>> {
    if aliases.is_empty() {
        return Ok(None);
    }
    let wait = match to.port {
        HTTP_PORT | HTTPS_PORT => SILENCE_TIMEOUT,
        _ => OPTIONAL_GREETING_TIMEOUT,
    };
    let greeting = timeout(wait, Greeting::of(client)).await.ok().transpose()?;
    Ok(match greeting.as_ref().and_then(Greeting::host) {
        Some(named) => aliases.into_iter().find(|alias| alias == named),
        None if to.host == LOCALHOST => None,
        None => aliases.into_iter().next(),
    })
}

async fn check_greeting(session: &Session, greeting: &Greeting) -> Result<(), Failure> {
    match greeting {
        Greeting::Garbled => Err(session
            .refuse("its first message is malformed, or longer than 32 KiB")
            .await),
        Greeting::Tls(Some(named)) => session.require_same_host("TLS handshake", named).await,
        Greeting::Http(Some(named)) => session.require_same_host("Host header", named).await,
        Greeting::Tls(None) | Greeting::Http(None) | Greeting::Other => Ok(()),
    }
}

/// Connects for a splice. The program has been told that it is connected, so a failure needs explaining.
async fn splice_to(
    session: &Session,
    protocol: Protocol,
    is_secure: bool,
) -> Result<Route, Failure> {
    let is_proxied_as_tls = protocol == Protocol::Other && session.company_proxy(true).is_some();
    let connected = session.connect(is_secure || is_proxied_as_tls).await;
    if let Err(Failure::Broken(error)) = &connected {
        let problem = format!("cannot reach it: {error:#}");
        session.judge.report(&problem).await;
    }
    Ok(Route::Splice(connected?, protocol))
}

/// For a client that has not spoken. The server may be the one to speak first; if it is not, what the client says
/// is still checked.
async fn route_silent(session: &Session, client: &TcpStream) -> Result<Route, Failure> {
    let mut route = splice_to(session, Protocol::Other, false).await?;
    if let Route::Splice(origin, protocol) = &mut route {
        let mut byte = [0];
        tokio::select! {
            greeting = Greeting::of(client) => {
                let greeting = greeting?;
                check_greeting(session, &greeting).await?;
                if matches!(greeting, Greeting::Tls(_) | Greeting::Http(_)) {
                    *protocol = Protocol::Web;
                }
            }
            _ = origin.peek(&mut byte) => {}
        }
    }
    Ok(route)
}

/// Whether the client sends something, or closes, within `wait`.
async fn speaks_within(client: &TcpStream, wait: Duration) -> bool {
    timeout(wait, client.peek(&mut [0])).await.is_ok()
}

/// Whether a client that may speak any protocol speaks HTTP. Inside TLS, its port or its offer of protocols tells.
async fn is_http(session: &Session, client: &TcpStream) -> Result<bool, Failure> {
    let wait = if session.to.is_web() {
        SILENCE_TIMEOUT
    } else {
        OPTIONAL_GREETING_TIMEOUT
    };
    let Ok(Ok(greeting)) = timeout(wait, Greeting::of(client)).await else {
        return Ok(false);
    };
    let mut hello = vec![0; MAX_REQUEST_LINE];
    let length = client.peek(&mut hello).await?;
    let offers_http = ["\x08http/1.1", "\x02h2"]
        .iter()
        .any(|name| hello[..length].contains_str(name));
    let is_http = match greeting {
        Greeting::Http(_) => true,
        Greeting::Tls(_) => offers_http || session.to.port == HTTPS_PORT,
        Greeting::Garbled | Greeting::Other => false,
    };
    // A connection that is passed on unread is checked later, if its host has a name.
    if is_http && !session.to.is_address() {
        check_greeting(session, &greeting).await?;
    }
    Ok(is_http)
}

async fn decide(session: &Session, client: &TcpStream) -> Result<Route, Failure> {
    let judge = &session.judge;
    let mut passage = judge.host(&session.to).await.map_err(Failure::Refused)?;
    if passage == Passage::Watched {
        if is_http(session, client).await? {
            return Ok(Route::Serve);
        }
        // The gate hears that it is passed on unread, and says what the rules allow.
        passage = judge.host_unread().await.map_err(Failure::Refused)?;
    }
    if passage == Passage::Opaque {
        if session.to.is_address() {
            return splice_to(session, Protocol::Other, false).await;
        }
        if !speaks_within(client, OPTIONAL_GREETING_TIMEOUT).await {
            return route_silent(session, client).await;
        }
    } else if session.leads_to_web_server() {
        timeout(HANDSHAKE_TIMEOUT, client.peek(&mut [0])).await??;
    } else if !speaks_within(client, SILENCE_TIMEOUT).await {
        judge.opaque().await.map_err(Failure::Refused)?;
        return route_silent(session, client).await;
    }

    let greeting = Greeting::of(client).await?;
    check_greeting(session, &greeting).await?;
    match greeting {
        Greeting::Tls(named) => {
            if passage == Passage::Inspected && !is_uninspectable(session, named.as_ref()).await? {
                return Ok(Route::Serve);
            }
            splice_to(session, Protocol::Web, true).await
        }
        Greeting::Http(_) => {
            // A company's proxy, and a client that takes us for one, need each request rewritten.
            let is_proxied = session.is_explicit || session.company_proxy(false).is_some();
            if passage != Passage::Opaque || is_proxied {
                return Ok(Route::Serve);
            }
            splice_to(session, Protocol::Web, false).await
        }
        Greeting::Garbled | Greeting::Other => {
            if passage != Passage::Opaque {
                if client.peek(&mut [0]).await? == 0 {
                    return Err(io::Error::from(io::ErrorKind::UnexpectedEof).into());
                }
                judge.opaque().await.map_err(Failure::Refused)?;
            }
            splice_to(session, Protocol::Other, false).await
        }
    }
}

/// In learn mode: whether the origin and the proxy cannot agree on TLS, as the origin and the client may.
async fn is_uninspectable(session: &Session, named: Option<&String>) -> Result<bool, Failure> {
    if !session.judge.may_probe().await {
        return Ok(false);
    }
    let stream = session.connect(true).await?;
    let is_refused = match origin::secure(session, stream, named, false).await {
        // One that wants a client's certificate says so only after the handshake.
        Ok(mut stream) => timeout(OPTIONAL_GREETING_TIMEOUT, stream.read(&mut [0]))
            .await
            .is_ok_and(|read| read.is_err()),
        Err(_) => true,
    };
    if is_refused {
        session.judge.give_up_inspecting(false).await;
    }
    Ok(is_refused)
}

/// Serves HTTP, inside TLS if the client begins with that. With a `failure`, each request gets it as its reply.
async fn serve_http(
    mut session: Session,
    client: TcpStream,
    failure: Option<Failure>,
) -> anyhow::Result<()> {
    match timeout(REFUSED_GREETING_TIMEOUT, Greeting::of(&client)).await {
        Ok(Ok(Greeting::Http(_))) => http::serve(session, client, false, failure).await,
        Ok(Ok(Greeting::Tls(named))) => {
            session.tls_name.clone_from(&named);
            let mut names = vec![named.unwrap_or(session.to.host.clone())];
            if names == [LOCALHOST] {
                names.extend(["127.0.0.1".into(), "::1".into()]);
            }
            let acceptor = TlsAcceptor::from(session.shared.tls.server(names)?);
            match timeout(HANDSHAKE_TIMEOUT, acceptor.accept(client)).await? {
                Ok(stream) => http::serve(session, stream, true, failure).await,
                Err(_) => session.judge.give_up_inspecting(true).await,
            }
        }
        _ => relay::reset_on_close(&client),
    }
    Ok(())
}

/// Serves one connection to its end.
pub async fn serve(
    shared: Arc<Shared>,
    judge: Arc<Judge>,
    destination: Destination,
    mut client: TcpStream,
) -> anyhow::Result<()> {
    let is_explicit = matches!(destination, Destination::Proxy);
    let (to, address) = match destination {
        Destination::Proxy => {
            let target = timeout(HANDSHAKE_TIMEOUT, read_proxy_target(&mut client));
            (target.await??, None)
        }
        Destination::Greeted(port) => {
            let greeting = timeout(HANDSHAKE_TIMEOUT, Greeting::of(&client)).await??;
            let Some(host) = greeting.host().cloned() else {
                relay::reset_on_close(&client);
                return Ok(());
            };
            (Endpoint { host, port }, None)
        }
        Destination::Resolver => return Ok(()),
        Destination::Host {
            mut to,
            address,
            aliases,
        } => {
            if let Some(alias) = choose_alias(&client, &to, aliases).await? {
                to.host = alias;
            }
            (to, address)
        }
    };
    let session = Session {
        shared,
        to,
        address,
        tls_name: None,
        revocation: Revocation::new(Arc::clone(&judge)),
        judge,
        is_explicit,
    };
    match decide(&session, &client).await {
        Ok(Route::Splice(origin, protocol)) => tokio::select! {
            biased;
            _ = session.revocation.clone().of(Access::Splice(protocol)) => {
                relay::reset_on_close(&client);
                relay::reset_on_close(&origin);
                Ok(())
            }
            result = relay::splice(&client, &origin) => Ok(result?),
        },
        Ok(Route::Serve) => serve_http(session, client, None).await,
        // TLS is not opened just to say that its host is down.
        Err(Failure::Broken(error)) => {
            relay::reset_on_close(&client);
            Err(error)
        }
        Err(refusal) => serve_http(session, client, Some(refusal)).await,
    }
}
