//! A program, drawn from bytes, on queues that batch, and what must hold however it is batched.
//!
//! Each command writes a byte of its own and reads those of the commands that it must follow, so
//! the simulator finds any order that is not guaranteed.

mod layer;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};

use arbitrary::Unstructured;
use strandline_core::batch::{
    self, Batching, Chains, HELD_ARG_BYTES, Lane, Offer, Overlap, Submission, Tuning,
};
use strandline_core::driver::{
    Driver, DriverErrorKind, Fill, Launch, MemoryKind, RawKernel, RawStream,
};
use strandline_core::runtime::{Fixed, Observe, QueueId, Runtime, Work};
use strandline_core::{Address, Error, Point, QueueFlags, Seq};
use strandline_sim::{Call, Options, Sim};

use crate::Branches;
pub use layer::Layer;

/// Most programs are short, so that a fuzzer gets through many. One in 16 can fill a stream.
const USUAL_COMMANDS: usize = 200;
const MOST_COMMANDS: usize = 1500;
/// The simulator's checks of a block take time in proportion to its cells.
const BLOCK_CELLS: usize = 8;
const KERNELS: usize = 4;
/// The kernel that can be made to run for ever.
const GATED: usize = KERNELS - 1;

/// A launch as the device sees it: its kernel, its grid's width and its arguments.
type Run = (usize, u32, Vec<u8>);

struct Queue {
    id: QueueId,
    flags: QueueFlags,
    /// The command that the next one follows, by the queue's order or by a wait list.
    last: Option<usize>,
    branches: batch::Branches,
}

struct Model {
    layer: Layer,
    runtime: Runtime<Fixed<4, 12, 400>>,
    queues: Vec<Queue>,
    kernels: Vec<RawKernel>,
    /// The blocks of the commands' cells.
    blocks: Vec<Address>,
    /// The point of each accepted command.
    points: Vec<Point>,
    /// The launches that were accepted and have not yet run.
    due: Arc<Mutex<BTreeSet<Run>>>,
    /// Each accepted launch, by its stream and number.
    launches: BTreeMap<(u64, Seq), Run>,
    /// The launches that were held with a refused one, and so may have been refused too.
    in_doubt: BTreeSet<Run>,
    /// For the cell of each command, those of the commands that follow it.
    followers: Arc<Mutex<BTreeMap<Address, Vec<Address>>>>,
    branches: Branches,
}

/// Runs the program in `input`, and panics if a promise is broken.
pub fn run(input: &[u8]) -> Branches {
    let input = &mut Unstructured::new(input);
    let mut model = Model::new(input);
    while !input.is_empty() && !model.is_full() {
        model.act(input);
    }
    model.end()
}

fn pick<T: Copy>(input: &mut Unstructured<'_>, choices: &[T]) -> T {
    *input.choose(choices).unwrap_or(&choices[0])
}

fn below(input: &mut Unstructured<'_>, limit: usize) -> usize {
    input.choose_index(limit).unwrap_or(0)
}

impl Model {
    fn new(input: &mut Unstructured<'_>) -> Self {
        let (mut options, mut tuning) = (Options::default(), Tuning::default());
        tuning.build_step_ns = pick(input, &[0, 1_000, 10_000]);
        tuning.short_kernel_ns = pick(input, &[u64::MAX, 1_000]);
        options.chains = Some(tuning);
        options.capabilities.stream_depth = pick(input, &[896, 200, 24]);
        let seed: u8 = input.arbitrary().unwrap_or(0);
        let commands = if seed % 16 == 15 { MOST_COMMANDS } else { USUAL_COMMANDS };
        let sim = Sim::with_options(seed.into(), options);
        let due = Arc::<Mutex<BTreeSet<Run>>>::default();
        let followers = Arc::<Mutex<BTreeMap<_, Vec<_>>>>::default();
        let kernels = (0..KERNELS).map(|kernel| {
            let (due, followers) = (Arc::clone(&due), Arc::clone(&followers));
            sim.register("any", move |run| {
                let seen = (kernel, run.grid[0], run.args.to_vec());
                assert!(due.lock().unwrap().remove(&seen), "a launch ran twice, or was changed");
                let earlier = [8, 16].map(|at| run.address(at)).into_iter();
                earlier.filter(|&it| it != Address::NULL).for_each(|it| _ = run.read(it, 1));
                // Two commands that swap places on one stream are no race.
                for later in followers.lock().unwrap().remove(&run.address(0)).unwrap_or_default() {
                    assert_ne!(run.read(later, 1), [1], "a launch was overtaken");
                }
                run.write(run.address(0), &[1]);
            })
        });
        let kernels = kernels.collect();
        let block = |_| sim.reserve(MemoryKind::Device, BLOCK_CELLS as u64).unwrap();
        let blocks = (0..commands.div_ceil(BLOCK_CELLS)).map(block).collect();
        let layer = Layer::new(sim);
        let mut runtime = Runtime::new(&layer, Fixed);
        let queues = [QueueFlags::empty(); 3].map(|none| {
            let (batched, immediate) =
                (QueueFlags::SUBMISSION_BATCHED, QueueFlags::SUBMISSION_IMMEDIATE);
            let flags = pick(input, &[none, batched, none, batched, immediate])
                | pick(input, &[none, none, QueueFlags::OUT_OF_ORDER]);
            Queue {
                id: runtime.create_queue(flags).unwrap(),
                flags,
                last: None,
                branches: Default::default(),
            }
        });
        let (queues, points, branches) = (queues.into(), Vec::new(), Branches::new());
        let (launches, in_doubt) = Default::default();
        Self {
            layer,
            runtime,
            queues,
            kernels,
            blocks,
            points,
            due,
            launches,
            in_doubt,
            followers,
            branches,
        }
    }

    fn act(&mut self, input: &mut Unstructured<'_>) {
        let queue = below(input, self.queues.len());
        let earlier = self.points.len().checked_sub(1 + below(input, 80));
        match below(input, 16) {
            0..=3 => self.burst(queue, input),
            4 | 5 => self.forks(queue, input),
            6 => _ = self.submit(queue, None, earlier, pick(input, &[Observe::No, Observe::Event])),
            7 => _ = self.submit(queue, Some((0, 1, 0)), earlier, Observe::Likely),
            8 => earlier.into_iter().for_each(|command| self.wait(command)),
            9 => self.wait_before_a_gate(queue),
            10 => _ = self.runtime.poll(&self.layer),
            11 => self.pause(pick(input, &[5_000, 30_000, 200_000])),
            12 | 13 => {
                let kind = pick(input, &[DriverErrorKind::Invalid, DriverErrorKind::OutOfMemory]);
                self.layer.sim.fail_call(pick(input, &[0, 1, 2, 5, 40]), kind);
            }
            14 => self.renew(queue),
            _ if below(input, 4) == 0 => self.fault(),
            _ => self.layer.with_each_lane(Lane::drop_chains),
        }
        self.recover();
        self.take_stock();
    }

    /// Queries that failed several times in a row, in any call, have been taken for a lost device.
    fn recover(&mut self) {
        if self.runtime.fault().is_some() {
            self.fault();
        }
    }

    /// Rounds of launches that repeat with some period, or do not.
    fn burst(&mut self, queue: usize, input: &mut Unstructured<'_>) {
        let (launches, rounds) = pick(input, &[(2, 1), (9, 4), (70, 2), (300, 1), (24, 20)]);
        let (period, event_period) = (1 + below(input, 9), pick(input, &[0, 0, 1, 3, 100]));
        let pad_bytes = pick(input, &[0, 0, 0, 0, 0, 700, HELD_ARG_BYTES]);
        // How many commands later an event is dropped, if it is.
        let (gap_ns, lag) =
            pick(input, &[(300, None), (300, Some(0)), (300, Some(1)), (15_000, Some(3))]);
        for round in 0..rounds {
            if self.is_full() {
                break;
            }
            for index in 0..launches - round.min(launches / 2) * (period % 3) / 2 {
                let turn =
                    if period < 8 { index % period } else { index * index * 37 / 11 + round };
                let pad_bytes =
                    if index % 16 < 15 { pad_bytes % HELD_ARG_BYTES } else { pad_bytes };
                let observed = event_period > 0 && index % event_period == event_period / 2;
                let observe = if observed { Observe::Event } else { Observe::No };
                let launch = (turn % GATED, 1 + index as u32 % 7, pad_bytes);
                self.submit(queue, Some(launch), None, observe);
                if let Some(dropped) = lag.and_then(|lag| self.points.len().checked_sub(1 + lag)) {
                    self.forgo_event(dropped);
                }
                self.layer.pass(gap_ns);
            }
            if rounds > 1 {
                let _ = self.runtime.flush(&self.layer, self.queues[queue].id);
            }
        }
    }

    fn forgo_event(&mut self, command: usize) {
        self.runtime.forgo_event(self.points[command], |mark| {
            let is_out = self.layer.with_lane(mark.stream, |lane, _| lane.withdraw(mark));
            self.branches.extend(is_out.and_then(|it| it.then_some("marker withdrawn")));
            is_out == Some(true)
        });
    }

    /// Rounds of launches, of which each follows one a few places back, and perhaps a second.
    fn forks(&mut self, queue: usize, input: &mut Unstructured<'_>) {
        let pattern: Vec<_> = (0..3 + below(input, 10)).map(|_| below(input, 40)).collect();
        for _ in 0..pick(input, &[1, 4, 10]) {
            for &choice in &pattern {
                let back =
                    |places: usize| self.points.len().checked_sub(places).filter(|_| places > 0);
                let (first, second) = (back(1 + choice % 4), back(choice / 4));
                if self.queues[queue].flags.contains(QueueFlags::OUT_OF_ORDER) {
                    self.queues[queue].last = first;
                }
                self.submit(queue, Some((0, 1, 0)), second, Observe::No);
            }
            self.queues[queue].last.into_iter().for_each(|command| self.wait(command));
        }
    }

    fn cell(&self, command: Option<usize>) -> Address {
        let cell = |at: usize| self.blocks[at / BLOCK_CELLS].offset((at % BLOCK_CELLS) as u64);
        command.map_or(Address::NULL, cell)
    }

    fn is_full(&self) -> bool {
        self.points.len() == self.blocks.len() * BLOCK_CELLS
    }

    /// Submits a launch (its kernel, grid and padding) or else a fill, and gives its number.
    fn submit(
        &mut self,
        queue: usize,
        launch: Option<(usize, u32, usize)>,
        after: Option<usize>,
        observe: Observe,
    ) -> Option<usize> {
        if self.is_full() {
            return None;
        }
        let (Queue { id, flags, last, branches }, command) =
            (&mut self.queues[queue], self.points.len());
        let (id, flags, last) = (*id, *flags, *last);
        let is_out_of_order = flags.contains(QueueFlags::OUT_OF_ORDER);
        let listed = [after, last.filter(|_| is_out_of_order)];
        let needs: Vec<_> = listed.into_iter().flatten().map(|at| self.points[at]).collect();
        let (mut points, is_branch) =
            (needs.clone(), is_out_of_order && launch.is_some() && observe != Observe::Event);
        if is_branch {
            let (now_ns, tuning) = (|| self.layer.now_ns.get(), self.layer.sim.tuning());
            branches.progress(&self.runtime, now_ns);
            let kernel = launch.map(|it| self.kernels[it.0]);
            points.extend(branches.next(
                &mut self.runtime,
                id,
                kernel,
                needs.iter().copied(),
                now_ns,
                &tuning,
            ));
        }
        let overlaps = is_branch && branches.are_joined();
        let open = loop {
            match self.runtime.begin(&self.layer, id, Work::Kernel, points.clone(), observe) {
                Err(Error::Busy(point)) => self.wait_for_room(point),
                begun => break begun.ok()?,
            }
        };
        let (stream, cells) = (open.raw(), [Some(command), last, after].map(|at| self.cell(at)));
        let point = self.runtime.next_point(&open);
        let (mut offer, waited) = (Offer::from(point.seq), open.has_waited());
        if overlaps {
            let near = needs.iter().filter(|need| need.stream == point.stream);
            offer.overlap =
                near.fold(Overlap::ALL, |left, need| left.following(point.seq, need.seq));
            self.branches.insert("branches joined");
        }
        let issued = match launch {
            Some((kernel, width, pad_bytes)) => {
                let mut args = cells.map(|cell| cell.0.to_ne_bytes()).concat();
                args.resize(args.len() + pad_bytes, command as u8);
                self.launch(flags, stream, offer, (kernel, width, args))
            }
            None => self.layer.fill(stream, &Fill::new(cells[0], 1, &[1]).unwrap()).is_ok(),
        };
        if !issued {
            self.runtime.abort(open);
            return None;
        }
        assert_eq!(self.runtime.commit(&self.layer, open).point, point);
        self.points.push(point);
        if is_branch {
            self.queues[queue].branches.launched(point, waited);
        }
        for &earlier in &cells[1..] {
            self.followers.lock().unwrap().entry(earlier).or_default().push(cells[0]);
        }
        self.queues[queue].last = Some(command);
        Some(command)
    }

    fn launch(&mut self, flags: QueueFlags, stream: RawStream, offer: Offer, run: Run) -> bool {
        self.due.lock().unwrap().insert(run.clone());
        let launch = Launch::new(self.kernels[run.0], [run.1, 1, 1], [1; 3], &run.2);
        let issued = match Submission::of(flags, false) {
            Some(how) => self.layer.offer(how, stream, &launch, offer),
            None => self.layer.launch(stream, &launch),
        };
        if issued.is_err() {
            assert!(self.due.lock().unwrap().remove(&run), "a launch that failed has run");
        } else {
            self.launches.insert((stream.0, offer.seq), run);
        }
        let timed = self.layer.with_lane(stream, |lane, _| (lane.is_empty(), lane.due_ns()));
        if let Some((false, due_ns)) = timed {
            let latest_ns = self.layer.now_ns.get() + self.longest_hold_ns();
            let in_time = due_ns.is_some_and(|due_ns| due_ns <= latest_ns);
            assert_eq!(in_time, !flags.contains(QueueFlags::SUBMISSION_BATCHED));
        }
        issued.is_ok()
    }

    /// That within a step which repeats.
    fn longest_hold_ns(&self) -> u64 {
        4 * self.layer.sim.tuning().hold_ns
    }

    fn wait_for_room(&mut self, point: Point) {
        let Ok(Some(wait)) = self.runtime.begin_wait_for_room(&self.layer, point) else { return };
        let (mark, layer) = (*wait.mark(), &self.layer);
        let sent = layer.with_lane(mark.stream, |lane, outlet| lane.stall(outlet, &mark));
        if layer.is_holding() {
            self.branches.insert("held while waiting for room");
        }
        let outcome = sent.transpose().and_then(|_| layer.sim.sync_mark(&mark));
        layer.with_lane(mark.stream, |lane, _| lane.resume(layer.now_ns.get()));
        let _ = self.runtime.end_wait(layer, wait, outcome.map(|ended| assert!(ended, "a hang")));
    }

    /// Waits for a command, and reads its byte as the host.
    fn wait(&mut self, command: usize) {
        self.wait_for(self.points[command]);
        self.layer.sim.read(self.cell(Some(command)), 1);
    }

    /// Tries again after a failure.
    fn wait_for(&mut self, point: Point) {
        while !self.runtime.has_passed(point) {
            match self.runtime.begin_wait(&self.layer, point) {
                Ok(Some(wait)) => {
                    let outcome = self.layer.sim.sync_mark(wait.mark());
                    let outcome = outcome.map(|ended| assert!(ended, "a wait hangs"));
                    let _ = self.runtime.end_wait(&self.layer, wait, outcome);
                }
                _ => _ = self.runtime.query(&self.layer, point),
            }
            self.recover();
        }
    }

    /// An event ends although the launch after it, in the same batch, does not.
    fn wait_before_a_gate(&mut self, queue: usize) {
        self.queues[queue].last.into_iter().for_each(|command| self.wait(command));
        self.layer.sim.run();
        let failures = self.layer.sim.counts().injected_failures;
        let events = [(); 4].map(|()| self.submit(queue, Some((0, 1, 0)), None, Observe::Event));
        let gate = self.layer.sim.hold_kernel(self.kernels[GATED]);
        let gated = self.submit(queue, Some((GATED, 1, 0)), None, Observe::Event);
        // An event whose marker the driver has refused is no longer exact.
        if self.layer.sim.counts().injected_failures == failures {
            events.into_iter().flatten().for_each(|command| self.wait(command));
        }
        drop(gate);
        gated.into_iter().for_each(|command| self.wait(command));
    }

    fn pause(&mut self, time_ns: u64) {
        let failures = self.layer.sim.counts().injected_failures;
        self.layer.pass(time_ns);
        if time_ns >= self.longest_hold_ns()
            && self.layer.sim.counts().injected_failures == failures
        {
            self.layer.with_each_lane(|lane, _| assert_eq!(lane.due_ns(), None));
        }
    }

    /// Releases a queue with its work held, and makes another in its place.
    fn renew(&mut self, queue: usize) {
        let Queue { id, flags, .. } = self.queues[queue];
        self.runtime.release_queue(&self.layer, id).unwrap();
        self.queues[queue] = Queue {
            id: self.runtime.create_queue(flags).unwrap(),
            flags,
            last: None,
            branches: Default::default(),
        };
    }

    fn fault(&mut self) {
        self.take_stock();
        self.layer.sim.fault();
        self.layer.with_each_lane(|lane, outlet| {
            let holding = !lane.is_empty();
            // A lane that holds nothing can still meet the fault, as it starts to build a chain.
            assert!((lane.send(outlet).is_err() || !holding) && lane.is_empty());
        });
        self.layer.sim.reset();
        self.runtime.reset(|_, _| {});
        self.due.lock().unwrap().clear();
    }

    fn take_stock(&mut self) {
        let mut sending = false;
        for call in self.layer.sim.take_calls() {
            self.branches.extend(match call {
                Call::DestroyChain(_) if sending => Some("chain refused"),
                Call::BuildChain(_) => Some("chain built"),
                Call::Launch(_) if sending => Some("chain sent"),
                _ => None,
            });
            sending = matches!(call, Call::SendChain(_));
        }
        for (RawStream(stream), refused) in self.layer.refused.take() {
            let (first, newest) = ((stream, refused.first), (stream, refused.newest));
            let was_due = self.due.lock().unwrap().remove(&self.launches[&first]);
            assert!(was_due, "a launch that has run is said to be refused");
            self.in_doubt.extend(self.launches.range(first..=newest).map(|(_, run)| run.clone()));
            self.branches.insert("held launch refused");
        }
    }

    fn end(mut self) -> Branches {
        (0..self.points.len()).rev().for_each(|command| self.wait(command));
        let heads: Vec<_> = self.runtime.heads().collect();
        heads.into_iter().for_each(|head| self.wait_for(head));
        self.take_stock();
        let never_ran = self.due.lock().unwrap().clone();
        assert!(never_ran.len() as u64 <= self.layer.sim.counts().injected_failures);
        assert!(never_ran.is_subset(&self.in_doubt), "a launch was dropped in silence");
        assert!(!self.layer.is_holding());
        let release =
            |&block| self.layer.sim.release(MemoryKind::Device, block, BLOCK_CELLS as u64);
        self.blocks.iter().for_each(release);
        self.runtime.destroy(&self.layer);
        self.layer.sim.finish();
        self.branches
    }
}
