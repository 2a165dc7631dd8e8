//! Live traffic on reservations, with plain sockets and curl as the clients.

mod access;
mod checkpoints;
mod forward;
mod lifecycle;
#[cfg(target_os = "linux")]
mod route;
mod run;
mod s3;
mod share;

use std::{
    io::{self, Read, Write},
    net::{Shutdown, SocketAddr, TcpListener, TcpStream},
    sync::mpsc,
    thread,
    time::Duration,
};

use serde_json::Value;

use crate::support::*;

const TWINS: [&str; 2] = ["north hq aidc 100", "south hq aidc 100"];
const PATIENCE: Option<Duration> = Some(crate::support::PATIENCE);

impl Cluster {
    /// Restarts both agents, with leave to use this cluster's part of loopback.
    fn allowing_loopback(mut self) -> Self {
        ["hq", "aidc"].into_iter().for_each(|name| self.start_agent(name, &self.allow_net()));
        self
    }

    /// A client on loopback comes from 127.0.0.1, whatever it connects to.
    fn allow_net(&self) -> String {
        format!("--allow-net {}/24 --allow-net 127.0.0.1/32", self.address(0))
    }

    fn socket(&self, host: u8, port: u16) -> SocketAddr {
        SocketAddr::new(self.address(host), port)
    }

    /// Returns the forward's id, its address at `hq`, and a server at `aidc` behind it.
    fn forward(&self, reservation: &str, port: u16) -> (String, SocketAddr, TcpListener) {
        let (front, server) = (self.socket(1, port), TcpListener::bind(self.socket(2, 0)).unwrap());
        let line = format!("forward {reservation} --listen hq={front} --to aidc={} -q", server.local_addr().unwrap());
        (self.tenant(&line).exits(0).stdout.trim().into(), front, server)
    }

    fn service(&self, reservation: &str, id: &str) -> Value {
        self.show(reservation)["services"].as_array().unwrap().iter().find(|it| it["id"] == id).unwrap().clone()
    }
}

fn patient(stream: TcpStream) -> TcpStream {
    stream.set_read_timeout(PATIENCE).and(stream.set_write_timeout(PATIENCE)).unwrap();
    stream
}

fn connect(address: SocketAddr) -> TcpStream {
    patient(TcpStream::connect(address).unwrap())
}

/// Both ends of a new connection.
fn pair(front: SocketAddr, server: &TcpListener) -> (TcpStream, TcpStream) {
    (connect(front), patient(server.accept().unwrap().0))
}

/// Sends everything back on each connection, and closes it when the client has.
fn echo(server: TcpListener) {
    thread::spawn(move || {
        for stream in server.incoming().flatten() {
            thread::spawn(move || io::copy(&mut &stream, &mut &stream));
        }
    });
}

fn ping(mut stream: &TcpStream) -> io::Result<()> {
    let (sent, mut back): ([u8; 16], _) = (rand::random(), [0; 16]);
    stream.write_all(&sent)?;
    stream.read_exact(&mut back)?;
    assert_eq!(sent, back);
    Ok(())
}

fn noise(bytes: usize) -> Vec<u8> {
    let mut data = vec![0; bytes];
    blake3::Hasher::new().update(&rand::random::<[u8; 8]>()).finalize_xof().fill(&mut data);
    data
}

/// Sends `bytes` to an echo server and half-closes. `midway` runs when a quarter has come back, and before the second
/// half is sent.
#[track_caller]
fn assert_echoes(stream: &TcpStream, bytes: usize, midway: impl FnOnce()) {
    let (sent, mut back) = (noise(bytes), vec![0; bytes / 4]);
    let (first, second) = sent.split_at(bytes / 2);
    thread::scope(|scope| {
        let (go_on, passed) = mpsc::channel::<()>();
        scope.spawn(move || {
            (&*stream).write_all(first)?;
            let _ = passed.recv();
            (&*stream).write_all(second).and_then(|()| stream.shutdown(Shutdown::Write))
        });
        (&*stream).read_exact(&mut back).unwrap();
        midway();
        drop(go_on);
        (&*stream).read_to_end(&mut back).unwrap();
    });
    assert!(back == sent, "{} bytes came back of {bytes}, or not the same", back.len());
}

/// Returns what came before the reset.
#[track_caller]
fn assert_reset(mut stream: &TcpStream) -> Vec<u8> {
    let mut before = Vec::new();
    assert_eq!(stream.read_to_end(&mut before).map_err(|error| error.kind()), Err(io::ErrorKind::ConnectionReset));
    before
}

fn is_refused(address: SocketAddr) -> bool {
    TcpStream::connect(address).is_err_and(|error| error.kind() == io::ErrorKind::ConnectionRefused)
}
