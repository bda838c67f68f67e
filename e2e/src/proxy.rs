//! A loopback proxy in front of an API server, which fails in the ways that networks and load balancers do.

use std::fs;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::Result;
use kube::client::ConfigExt;
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{broadcast, watch};
use tokio::task::{JoinHandle, JoinSet};
use tokio_rustls::TlsConnector;

use crate::{block_on, must, text};

/// What happens to all traffic, until it is changed.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Weather {
    #[default]
    Clear,
    /// Bytes are held back, and arrive late.
    Stalled,
    /// Every other request gets this status, and does not reach the server.
    Refusing(u16),
    /// Every other request is carried out, and answered with 500.
    LosingAnswers,
    /// Every request whose first line has this text is answered with 500, and does not reach the server.
    Barring(&'static str),
    /// Every request whose first line has this text is held back, and arrives late.
    Delaying(&'static str),
}

/// What happens to the connections that are open at one moment.
#[derive(Clone, Copy)]
enum Blow {
    Cut,
    HalfClose,
    Deaden,
}

pub struct Proxy {
    weather: watch::Sender<Weather>,
    /// With text that the first line of a connection's last request must have.
    blows: broadcast::Sender<(Blow, &'static str)>,
    delayed: Arc<AtomicUsize>,
    task: JoinHandle<()>,
}

impl Proxy {
    /// Rewrites a sandbox's kubeconfig to lead through a new proxy. Clients reach that without TLS, so it can answer.
    #[track_caller]
    pub fn insert(kubeconfig: &Path) -> Self {
        must("start a proxy", block_on(Self::start(kubeconfig, "http")))
    }

    /// As [`Self::insert`], for a load balancer that passes TLS on. It has no weather, and takes a client's hello for
    /// its request.
    #[track_caller]
    pub fn insert_opaque(kubeconfig: &Path) -> Self {
        must("start a proxy", block_on(Self::start(kubeconfig, "https")))
    }

    async fn start(kubeconfig: &Path, scheme: &str) -> Result<Self> {
        let mut file: Value = serde_json::from_slice(&fs::read(kubeconfig)?)?;
        let config =
            kube::Config::from_custom_kubeconfig(serde_json::from_value(file.clone())?, &Default::default()).await?;
        let tls = (scheme == "http").then_some(TlsConnector::from(Arc::new(config.rustls_client_config()?)));
        let url = &mut file["clusters"][0]["cluster"]["server"];
        let server: SocketAddr = text(url).trim_start_matches("https://").parse()?;
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        *url = format!("{scheme}://{}", listener.local_addr()?).into();
        fs::write(kubeconfig, file.to_string())?;

        let (weather, blows) = (watch::Sender::default(), broadcast::Sender::new(16));
        let (forecast, striker) = (weather.subscribe(), blows.clone());
        let delayed = Arc::<AtomicUsize>::default();
        let counter = delayed.clone();
        let task = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((client, _)) = listener.accept().await {
                connections.spawn(serve(
                    client,
                    server,
                    tls.clone(),
                    forecast.clone(),
                    counter.clone(),
                    striker.subscribe(),
                ));
                while connections.try_join_next().is_some() {}
            }
        });
        Ok(Self { weather, blows, delayed, task })
    }

    pub fn set(&self, weather: Weather) {
        self.weather.send_replace(weather);
    }

    /// How many requests [`Weather::Delaying`] has caught.
    pub fn delayed(&self) -> usize {
        self.delayed.load(Ordering::Relaxed)
    }

    /// Closes every open connection.
    pub fn cut(&self) {
        let _ = self.blows.send((Blow::Cut, ""));
    }

    /// Ends what every open connection sends to its client, and goes on accepting what the client sends.
    pub fn half_close(&self) {
        let _ = self.blows.send((Blow::HalfClose, ""));
    }

    /// Closes the server's side of every open connection, and never tells the client. New connections work.
    pub fn deaden(&self) {
        self.deaden_only("");
    }

    /// As [`Self::deaden`], for the connections whose last request has this text in its first line.
    pub fn deaden_only(&self, text: &'static str) {
        let _ = self.blows.send((Blow::Deaden, text));
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.task.abort();
    }
}

async fn serve(
    mut client: TcpStream,
    server: SocketAddr,
    tls: Option<TlsConnector>,
    weather: watch::Receiver<Weather>,
    delayed: Arc<AtomicUsize>,
    mut blows: broadcast::Receiver<(Blow, &'static str)>,
) -> Result<()> {
    let last_request = watch::Sender::new(String::new());
    let mut next_blow = async || loop {
        let (blow, text) = blows.recv().await?;
        if last_request.borrow().contains(text) {
            return anyhow::Ok(blow);
        }
    };
    let mut blow = tokio::select! {
        ended = relay(&mut client, server, tls, weather, &delayed, &last_request) => return ended,
        blow = next_blow() => blow?,
    };
    loop {
        match blow {
            Blow::Cut => return Ok(()),
            Blow::HalfClose => client.shutdown().await?,
            Blow::Deaden => {}
        }
        let mut sink = tokio::io::sink();
        blow = tokio::select! {
            _ = tokio::io::copy(&mut client, &mut sink) => return Ok(()),
            blow = next_blow() => blow?,
        };
    }
}

/// Clients speak HTTP/1.1 and wait for each answer, so a request starts wherever the client takes its turn.
async fn relay(
    client: &mut TcpStream,
    server: SocketAddr,
    tls: Option<TlsConnector>,
    mut weather: watch::Receiver<Weather>,
    delayed: &AtomicUsize,
    last_request: &watch::Sender<String>,
) -> Result<()> {
    let mut upstream = TcpStream::connect(server).await?;
    client.set_nodelay(true)?;
    upstream.set_nodelay(true)?;
    let (mut request, mut answer) = (vec![0; 1 << 16], vec![0; 1 << 16]);
    let Some(tls) = tls else {
        let length = client.peek(&mut request).await?;
        last_request.send_replace(String::from_utf8_lossy(&request[..length]).into_owned());
        tokio::io::copy_bidirectional(client, &mut upstream).await?;
        return Ok(());
    };
    let mut upstream = tls.connect(server.ip().into(), upstream).await?;
    let mut client_spoke_last = false;
    loop {
        let (from_client, length) = tokio::select! {
            length = client.read(&mut request) => (true, length?),
            length = upstream.read(&mut answer) => (false, length?),
        };
        if from_client && !client_spoke_last {
            last_request.send_replace(first_line(&request[..length]));
        }
        let now = *weather.wait_for(|weather| *weather != Weather::Stalled).await?;
        if from_client && matches!(now, Weather::Delaying(text) if first_line(&request[..length]).contains(text)) {
            delayed.fetch_add(1, Ordering::Relaxed);
            weather.wait_for(|weather| *weather != now).await?;
        }
        let is_struck = std::mem::replace(&mut client_spoke_last, from_client) != from_client && rand::random();
        match (now, from_client) {
            _ if length == 0 => return Ok(()),
            (Weather::Refusing(code), true) if is_struck => return refuse(client, code).await,
            (Weather::LosingAnswers, false) if is_struck => return refuse(client, 500).await,
            (Weather::Barring(barred), true) if first_line(&request[..length]).contains(barred) => {
                return refuse(client, 500).await;
            }
            (_, true) => {
                upstream.write_all(&request[..length]).await?;
                upstream.flush().await?;
            }
            (_, false) => client.write_all(&answer[..length]).await?,
        }
    }
}

fn first_line(request: &[u8]) -> String {
    String::from_utf8_lossy(request).lines().next().unwrap_or_default().to_owned()
}

async fn refuse(client: &mut TcpStream, code: u16) -> Result<()> {
    let status =
        json!({"kind": "Status", "apiVersion": "v1", "status": "Failure", "code": code, "message": "injected"});
    let headers = "Content-Type: application/json\r\nRetry-After: 1\r\nConnection: close";
    client.write_all(format!("HTTP/1.1 {code} Injected\r\n{headers}\r\n\r\n{status}").as_bytes()).await?;
    client.shutdown().await?;
    // Closing with some of the request unread would reset the connection, and lose the answer.
    tokio::io::copy(client, &mut tokio::io::sink()).await?;
    Ok(())
}
