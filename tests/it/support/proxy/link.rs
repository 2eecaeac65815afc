//! One proxied connection: a thread for requests, one for replies, and one that delivers replies when they are due.

use std::collections::HashMap;
use std::io::{self, BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Instant;

use parking_lot::Mutex;

use super::frame::{ApiKey, Frame, Path};
use super::{Shared, Verdict, close};

pub fn accept(shared: &Arc<Shared>, listener: &TcpListener, route: usize) {
    for client in listener.incoming().flatten() {
        let state = shared.state.lock();
        if state.closed {
            return;
        }
        if !state.refusing {
            let (shared, target) = (shared.clone(), state.routes[route].target.clone());
            thread::spawn(move || serve(shared, client, &target, route));
        }
    }
}

/// Connecting takes minutes once a frozen server's backlog is full, so it holds up neither the lock nor other clients.
fn serve(shared: Arc<Shared>, client: TcpStream, target: &str, route: usize) {
    let Ok(server) = TcpStream::connect(target) else { return };
    let sockets = [client, server];
    sockets.iter().for_each(|socket| drop(socket.set_nodelay(true)));
    let mut state = shared.state.lock();
    if state.closed || state.refusing {
        return;
    }
    state.accepted += 1;
    let (number, framed) = (state.accepted, state.understands_kafka);
    state.open.insert(number, sockets.each_ref().map(|socket| socket.try_clone().unwrap()));
    drop(state);
    let path = Path { node: route + 1, connection: number };
    let link = Link { shared, path, framed, sockets, awaited: Mutex::default() };
    link.run();
    link.shared.state.lock().open.remove(&number);
}

struct Link {
    shared: Arc<Shared>,
    path: Path,
    framed: bool,
    /// The client's, then the server's.
    sockets: [TcpStream; 2],
    /// A reply does not say what it answers, so each request's kind and version are kept by correlation id.
    awaited: Mutex<HashMap<i32, (ApiKey, i16)>>,
}

impl Link {
    fn run(&self) {
        let (queue, replies) = mpsc::sync_channel::<(Instant, Vec<u8>)>(1024);
        thread::scope(|scope| {
            scope.spawn(move || self.read_replies(&queue));
            scope.spawn(move || {
                let _ = replies.iter().try_for_each(|(due, bytes)| {
                    thread::sleep(due.saturating_duration_since(Instant::now()));
                    self.deliver(&self.sockets[0], &bytes)
                });
                close(&self.sockets);
            });
            let _ = self.forward_requests();
            close(&self.sockets);
        });
    }

    fn forward_requests(&self) -> io::Result<()> {
        let mut client = BufReader::with_capacity(64 << 10, &self.sockets[0]);
        loop {
            let bytes = if self.framed { self.next_request(&mut client)? } else { next_chunk(&mut client)? };
            self.deliver(&self.sockets[1], &bytes)?;
        }
    }

    fn read_replies(&self, queue: &mpsc::SyncSender<(Instant, Vec<u8>)>) -> io::Result<()> {
        let mut server = BufReader::with_capacity(64 << 10, &self.sockets[1]);
        loop {
            let bytes = if self.framed { self.next_reply(&mut server)? } else { next_chunk(&mut server)? };
            let due = Instant::now() + self.shared.state.lock().round_trip;
            queue.send((due, bytes)).map_err(io::Error::other)?;
        }
    }

    fn next_request(&self, client: &mut impl BufRead) -> io::Result<Vec<u8>> {
        let mut request = Frame::read_request(client, self.path)?;
        self.awaited.lock().insert(request.correlation_id, (request.api, request.version));
        let mut state = self.shared.state.lock();
        *state.requests.entry(request.api).or_default() += 1;
        let verdict = state.on_request.as_mut().map_or(Verdict::Pass, |rule| rule(&mut request));
        drop(state);
        carry_out(verdict, request)
    }

    fn next_reply(&self, server: &mut impl BufRead) -> io::Result<Vec<u8>> {
        let mut reply = Frame::read_reply(server, self.path, |id| self.awaited.lock().remove(&id))?;
        let mut state = self.shared.state.lock();
        state.routes.iter().for_each(|route| reply.redirect(&route.target, route.port));
        if let Some((text, bits)) = state.damage.as_ref().filter(|_| reply.api == ApiKey::FETCH) {
            for at in Vec::from_iter(memchr::memmem::find_iter(&reply.bytes, text)) {
                reply.bytes[at] ^= bits;
            }
        }
        let verdict = state.on_reply.as_mut().map_or(Verdict::Pass, |rule| rule(&mut reply));
        drop(state);
        carry_out(verdict, reply)
    }

    fn deliver(&self, mut socket: &TcpStream, bytes: &[u8]) -> io::Result<()> {
        self.shared.reopened.wait_while(&mut self.shared.state.lock(), |state| state.black_hole);
        socket.write_all(bytes)
    }
}

/// The bytes to pass on; an error ends the connection.
fn carry_out(verdict: Verdict, frame: Frame) -> io::Result<Vec<u8>> {
    match verdict {
        Verdict::Pass => {}
        Verdict::Hold(time) => thread::sleep(time),
        Verdict::Drop => return Ok(Vec::new()),
        Verdict::Cut => return Err(io::ErrorKind::ConnectionAborted.into()),
    }
    Ok(frame.into_wire())
}

fn next_chunk(source: &mut impl BufRead) -> io::Result<Vec<u8>> {
    let chunk = source.fill_buf()?.to_vec();
    source.consume(chunk.len());
    if chunk.is_empty() { Err(io::ErrorKind::UnexpectedEof.into()) } else { Ok(chunk) }
}
