//! A TCP proxy that misbehaves on demand. It runs on threads of its own, whatever the test's runtime is doing.

mod fetch;
mod fields;
mod frame;
mod link;
mod produce;
mod replies;
mod versions;

use std::collections::HashMap;
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

pub use fetch::Batch;
pub use frame::{ApiKey, Frame};

/// What becomes of a request or a reply.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verdict {
    Pass,
    /// Passes after this long; what follows on the connection waits behind it.
    Hold(Duration),
    /// Vanishes, and the connection stays open.
    Drop,
    /// Vanishes, and the connection is closed.
    Cut,
}

type Rule = Box<dyn FnMut(&mut Frame) -> Verdict + Send>;

#[derive(Default)]
struct State {
    routes: Vec<Route>,
    understands_kafka: bool,
    round_trip: Duration,
    black_hole: bool,
    refusing: bool,
    closed: bool,
    on_request: Option<Rule>,
    on_reply: Option<Rule>,
    damage: Option<(String, u8)>,
    requests: HashMap<ApiKey, usize>,
    accepted: usize,
    /// Both sockets of each open connection, by its number.
    open: HashMap<usize, [TcpStream; 2]>,
}

#[derive(Clone)]
struct Route {
    port: u16,
    target: String,
}

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    reopened: Condvar,
}

pub struct Proxy(Arc<Shared>);

impl Proxy {
    /// Fronts a plaintext cluster on loopback, the shared broker included; `brokers` lists all of its nodes as they
    /// advertise themselves. Addresses in replies are rewritten, so clients never find a way around the proxy.
    pub fn kafka(brokers: &str) -> Self {
        let proxy = Self::to(brokers.split(','));
        proxy.0.state.lock().understands_kafka = true;
        proxy
    }

    /// Fronts any server, and only moves bytes.
    pub fn tcp(target: &str) -> Self {
        Self::to([target])
    }

    /// A `tcp` proxy whose address is needed before its target exists; see `connect_to`.
    pub fn unconnected() -> Self {
        Self::tcp("")
    }

    pub fn connect_to(&self, target: &str) {
        self.0.state.lock().routes[0].target = target.to_owned();
    }

    fn to<'a>(targets: impl IntoIterator<Item = &'a str>) -> Self {
        let shared = Arc::<Shared>::default();
        for (index, target) in targets.into_iter().enumerate() {
            let listener = TcpListener::bind("127.0.0.1:0").unwrap();
            let route = Route { port: listener.local_addr().unwrap().port(), target: target.to_owned() };
            shared.state.lock().routes.push(route);
            let shared = shared.clone();
            std::thread::spawn(move || link::accept(&shared, &listener, index));
        }
        Self(shared)
    }

    /// What clients use in place of the target: for a cluster, a bootstrap list.
    pub fn address(&self) -> String {
        let state = self.0.state.lock();
        state.routes.iter().map(|route| format!("127.0.0.1:{}", route.port)).collect::<Vec<_>>().join(",")
    }

    /// Adds this much to every round trip, without limiting throughput.
    pub fn delay(&self, round_trip: Duration) {
        self.0.state.lock().round_trip = round_trip;
    }

    /// Closes every open connection. New ones are served.
    pub fn cut(&self) {
        self.0.state.lock().open.values().for_each(close);
    }

    /// Closes every connection, open or new, until `heal`.
    pub fn refuse(&self) {
        self.0.state.lock().refusing = true;
        self.cut();
    }

    /// Lets nothing through and closes nothing, until `heal`. As on a real network, what was sent meanwhile then
    /// arrives late, unless `cut` is called first.
    pub fn black_hole(&self) {
        self.0.state.lock().black_hole = true;
    }

    /// Ends every fault: delay, refusal, black hole and rules.
    pub fn heal(&self) {
        let mut state = self.0.state.lock();
        (state.round_trip, state.black_hole, state.refusing) = (Duration::ZERO, false, false);
        (state.on_request, state.on_reply) = (None, None);
        self.0.reopened.notify_all();
    }

    /// Judges, and may change, each Kafka request from now on, in place of any earlier rule. The rule must not call
    /// the proxy.
    pub fn on_request(&self, rule: impl FnMut(&mut Frame) -> Verdict + Send + 'static) {
        self.0.state.lock().on_request = Some(Box::new(rule));
    }

    /// The same for replies, by when the broker has done the work:
    /// `proxy.on_reply(|reply| if reply.api == ApiKey::PRODUCE { Verdict::Cut } else { Verdict::Pass })`.
    pub fn on_reply(&self, rule: impl FnMut(&mut Frame) -> Verdict + Send + 'static) {
        self.0.state.lock().on_reply = Some(Box::new(rule));
    }

    /// Flips these bits in the first byte of this text, wherever a Fetch reply has it. Like damage to a disk, it is no
    /// fault of the network's, and outlasts `heal`.
    pub fn damage(&self, text_and_bits: Option<(&str, u8)>) {
        self.0.state.lock().damage = text_and_bits.map(|(text, bits)| (text.to_owned(), bits));
    }

    /// How many requests of one kind clients have sent.
    pub fn requests(&self, api: ApiKey) -> usize {
        self.0.state.lock().requests.get(&api).copied().unwrap_or(0)
    }

    pub fn open_connections(&self) -> usize {
        self.0.state.lock().open.len()
    }

    /// How many connections there have ever been.
    pub fn accepted_connections(&self) -> usize {
        self.0.state.lock().accepted
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.0.state.lock().closed = true;
        self.cut();
        self.heal();
        // A last connection wakes each accepting thread, which then sees that it is done.
        self.address().split(',').for_each(|address| drop(TcpStream::connect(address)));
    }
}

fn close(sockets: &[TcpStream; 2]) {
    sockets.iter().for_each(|socket| drop(socket.shutdown(Shutdown::Both)));
}
