//! The few requests that warden makes itself. None follows a redirect, so each goes only where it was allowed to.

use std::time::Duration;

use anyhow::{Result, ensure};
use reqwest::{Client, ClientBuilder, Response, Url, redirect};

const DOWNLOAD_TIME: Duration = Duration::from_secs(60);

pub fn runtime() -> Result<tokio::runtime::Runtime> {
    Ok(tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?)
}

#[allow(
    deprecated,
    reason = "ring has no post-quantum key exchange, but aws-lc adds minutes to each build"
)]
pub fn client(timeout: Duration) -> ClientBuilder {
    let _ = tokio_rustls::rustls::crypto::ring::default_provider().install_default();
    Client::builder()
        .timeout(timeout)
        .redirect(redirect::Policy::none())
        .user_agent(concat!("warden/", env!("CARGO_PKG_VERSION")))
}

/// At most `limit` bytes of the body, and whether there was more.
pub async fn body(mut response: Response, limit: usize) -> Result<(Vec<u8>, bool)> {
    let mut body = Vec::new();
    while body.len() <= limit
        && let Some(chunk) = response.chunk().await?
    {
        body.extend(chunk);
    }
    let is_cut = body.len() > limit;
    body.truncate(limit);
    Ok((body, is_cut))
}

pub fn download(url: &Url, limit: usize) -> Result<Vec<u8>> {
    runtime()?.block_on(async {
        let response = client(DOWNLOAD_TIME)
            .https_only(true)
            .build()?
            .get(url.clone())
            .send()
            .await?;
        ensure!(
            response.status().is_success(),
            "the server answered {}",
            response.status()
        );
        let (body, is_cut) = body(response, limit).await?;
        ensure!(!is_cut, "it is longer than {limit} bytes");
        Ok(body)
    })
}
