//! A bound address. A Unix socket's file lives as long as its listener.

use std::io::{self, ErrorKind};
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::path::Path;
use std::time::Duration;
use std::{fs, fs::Permissions};

use tokio::net::{TcpListener, UnixListener, UnixSocket, UnixStream};

use super::address::{Address, Connection};

const BACKLOG: u32 = 1024;
/// Accepting fails when file descriptors run out, and then fails again at once.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(100);

pub struct Listener {
    socket: Socket,
    address: Address,
}

enum Socket {
    Tcp(TcpListener),
    Unix(UnixListener),
}

impl Listener {
    pub async fn bind(address: &Address, socket_mode: u32) -> io::Result<Self> {
        match address {
            Address::Tcp(address) => {
                let listener = TcpListener::bind(address).await?;
                Ok(Self { address: Address::Tcp(listener.local_addr()?), socket: Socket::Tcp(listener) })
            }
            Address::Unix(path) => {
                remove_stale_socket(path).await?;
                let socket = UnixSocket::new_stream()?;
                socket.bind(path)?;
                // Before listening, so that nobody connects under the umask's permissions.
                fs::set_permissions(path, Permissions::from_mode(socket_mode))?;
                Ok(Self { address: address.clone(), socket: Socket::Unix(socket.listen(BACKLOG)?) })
            }
        }
    }

    /// With the port that the system chose, if it was asked to.
    pub fn address(&self) -> &Address {
        &self.address
    }

    pub async fn accept(&self) -> Box<dyn Connection> {
        loop {
            match self.try_accept().await {
                Ok(connection) => return connection,
                Err(error) => tracing::warn!(address = %self.address, %error, "cannot accept a connection"),
            }
            tokio::time::sleep(PAUSE_AFTER_FAILURE).await;
        }
    }

    async fn try_accept(&self) -> io::Result<Box<dyn Connection>> {
        Ok(match &self.socket {
            Socket::Tcp(listener) => {
                let (stream, _) = listener.accept().await?;
                stream.set_nodelay(true)?;
                Box::new(stream)
            }
            Socket::Unix(listener) => Box::new(listener.accept().await?.0),
        })
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        if let Address::Unix(path) = &self.address {
            // If it stays, the next server replaces it.
            fs::remove_file(path).ok();
        }
    }
}

/// Removes what a killed server left behind, and nothing else.
async fn remove_stale_socket(path: &Path) -> io::Result<()> {
    match fs::symlink_metadata(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        Err(error) => Err(error),
        Ok(found) if !found.file_type().is_socket() => {
            Err(io::Error::new(ErrorKind::AlreadyExists, "the path exists and is not a socket"))
        }
        Ok(_) => match UnixStream::connect(path).await {
            Ok(_) => Err(io::Error::new(ErrorKind::AddrInUse, "another server is listening there")),
            Err(error) if error.kind() == ErrorKind::ConnectionRefused => fs::remove_file(path),
            Err(error) => Err(error),
        },
    }
}
