//! Where a server listens and a client connects: TCP, or a Unix socket.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::str::FromStr;
use std::{fmt, io};

use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpStream, UnixStream};

/// Bytes in both directions, over any transport.
pub trait Connection: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Connection for T {}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Address {
    Tcp(SocketAddr),
    Unix(PathBuf),
}

impl Address {
    /// Whether only this machine, or this Pod, can reach it.
    pub fn is_local(&self) -> bool {
        match self {
            Self::Tcp(address) => address.ip().to_canonical().is_loopback(),
            Self::Unix(_) => true,
        }
    }

    pub async fn connect(&self) -> io::Result<Box<dyn Connection>> {
        Ok(match self {
            Self::Tcp(address) => {
                let stream = TcpStream::connect(address).await?;
                stream.set_nodelay(true)?;
                Box::new(stream)
            }
            Self::Unix(path) => Box::new(UnixStream::connect(path).await?),
        })
    }

    /// Reads `IP:PORT`, `localhost:PORT`, or `:PORT` for every IPv4 interface.
    pub fn parse_tcp(text: &str) -> Result<SocketAddr, String> {
        let address = match text.rsplit_once(':') {
            Some(("", port)) => port.parse().map(|port| (Ipv4Addr::UNSPECIFIED, port).into()).ok(),
            Some(("localhost", port)) => port.parse().map(|port| (Ipv4Addr::LOCALHOST, port).into()).ok(),
            _ => text.parse().ok(),
        };
        address.ok_or_else(|| "expected IP:PORT, such as 127.0.0.1:50051".into())
    }
}

impl FromStr for Address {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        // gRPC clients spell an absolute path either way.
        match text.strip_prefix("unix://").or_else(|| text.strip_prefix("unix:")) {
            Some("") => Err("expected a path after unix:".into()),
            Some(path) => Ok(Self::Unix(path.into())),
            None => Self::parse_tcp(text).map(Self::Tcp).map_err(|expected| expected + ", or unix:PATH"),
        }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp(address) => address.fmt(f),
            Self::Unix(path) => write!(f, "unix:{}", path.display()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_the_spellings_of_grpc_clients() {
        for (text, meaning) in [
            ("unix:///run/p.sock", "unix:/run/p.sock"),
            ("unix:/run/p.sock", "unix:/run/p.sock"),
            ("unix:p.sock", "unix:p.sock"),
            ("localhost:80", "127.0.0.1:80"),
            (":80", "0.0.0.0:80"),
            ("[::1]:80", "[::1]:80"),
        ] {
            assert_eq!(text.parse::<Address>().unwrap().to_string(), meaning);
        }
        for text in ["", "80", "unix:", "/run/p.sock", "127.0.0.1", "localhost:http", ":70000"] {
            assert!(text.parse::<Address>().is_err(), "{text}");
        }
    }
}
