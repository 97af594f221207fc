//! One stream's batching: the decisions, carried out against a driver.
//!
//! The driver gets every launch and marker once and in order. The exceptions are a launch that it
//! refuses, which is dropped and reported, a loose marker, which may fall behind launches, and a
//! marker that is withdrawn.

use super::cache::{Cache, Fit, Use, Wanted};
use super::held::{CHAIN_LAUNCHES, HELD_ARG_BYTES, Held};
use super::key::launches_in;
use super::pace::Pace;
use super::{Chains, Overlap, RawChain, Sent, Step, Submission, Tuning};
use crate::Seq;
use crate::driver::{DriverError, DriverErrorKind, DriverResult, Launch, Loose, Mark, RawStream};

/// Where a lane sends its work.
#[derive(Clone, Copy)]
pub struct Outlet<'a> {
    /// The driver, which is the same in every call to one lane.
    pub driver: &'a dyn Chains,
    /// Told of all held work as it goes out.
    pub sent: &'a dyn Fn(&Sent),
}

/// What a lane is told of a launch. Make one from its number.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Offer {
    /// Its number among the commands of its stream.
    pub seq: Seq,
    /// The commands before it that it need not follow.
    pub overlap: Overlap,
    /// It is in one of [`Runs`](super::Runs), so other streams keep the device busy.
    pub in_run: bool,
    /// When its call began, if getting it ready has taken long since. That is no pause of the caller's.
    pub began_ns: Option<u64>,
}

impl From<Seq> for Offer {
    #[inline]
    fn from(seq: Seq) -> Self {
        Self { seq, overlap: Overlap::NONE, in_run: false, began_ns: None }
    }
}

/// A held launch that the driver has refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Refused {
    /// Why.
    pub error: DriverError,
    /// Its number among the commands of its stream.
    pub first: Seq,
    /// That of the newest command which was held with it.
    pub newest: Seq,
}

/// What one stream holds, and its chains. [`drop_chains`](Self::drop_chains) before dropping it.
///
/// A method that sends fails on a fault, after which nothing is held; or because the driver
/// refused a marker, which stays held with all that follows it, since it would otherwise seem to
/// have been reached.
#[derive(Debug)]
pub struct Lane {
    stream: RawStream,
    submission: Submission,
    tuning: Tuning,
    pace: Pace,
    /// A marker that follows so many held steps, but is recorded after their batch.
    loose: Option<(usize, Mark)>,
    /// The first exact marker of each of the last two batches, if they were full.
    recent: [Option<Seq>; 2],
    /// The newest launch that has filled a batch.
    fills: Option<Seq>,
    /// The reasons to hold nothing.
    bars: u32,
    /// The callers that wait for room on the stream.
    stalls: u32,
    lost: Option<Refused>,
    /// Whether each step goes out at once, and `held` only has it to learn from. Holding gains nothing
    /// until there is a chain, and would leave one call to send a whole batch.
    is_passing: bool,
    held: Held,
    cache: Cache,
}

impl Lane {
    /// A lane for `stream` that holds nothing and has no chains.
    pub fn new(stream: RawStream, submission: Submission, tuning: Tuning) -> Self {
        Self {
            stream,
            submission,
            tuning,
            pace: Pace::START,
            loose: None,
            recent: [None; 2],
            fills: None,
            bars: 0,
            stalls: 0,
            lost: None,
            is_passing: false,
            held: Held::new(),
            cache: Cache::new(),
        }
    }

    /// Whether nothing is held.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.is_passing || self.has_no_steps()
    }

    #[inline]
    fn has_no_steps(&self) -> bool {
        self.held.keys().is_empty() && self.loose.is_none()
    }

    /// Whether `mark`, which is of this stream, is held.
    pub fn holds(&self, mark: &Mark) -> bool {
        let first = self.held.first_mark().or(self.loose.map(|(_, loose)| loose.seq));
        !self.is_passing && first.is_some_and(|first| first <= mark.seq)
    }

    /// Whether a poll that did not flush is to find `mark` unreached: it is held, or the burst has
    /// only just sent it. Were each marker reused as soon as it is reached, the host would have
    /// just enough to keep in step with the device, which would then idle during every send.
    pub fn hides(&self, mark: &Mark) -> bool {
        !self.is_empty()
            && (self.first_fresh_mark().is_some_and(|first| first <= mark.seq) || self.holds(mark))
    }

    fn first_fresh_mark(&self) -> Option<Seq> {
        let [older, newer] = self.recent;
        older.or(newer).or_else(|| self.held.first_mark())
    }

    /// When [`send`](Self::send) must be called, if no other call comes first.
    #[inline]
    pub fn due_ns(&self) -> Option<u64> {
        let timed = self.submission == Submission::Adaptive && self.stalls == 0;
        (timed && !self.is_empty()).then(|| self.pace.due_ns(&self.tuning))
    }

    /// Why the driver refused a launch that had been held: the first such since the last call.
    #[inline]
    pub fn take_lost(&mut self) -> Option<Refused> {
        self.lost.take()
    }

    /// Holds a launch, or sends it after what is held. `now_ns` reads a clock that never goes back.
    #[inline]
    pub fn launch(
        &mut self,
        outlet: Outlet<'_>,
        launch: &Launch<'_>,
        offer: Offer,
        now_ns: impl Fn() -> u64,
    ) -> DriverResult {
        let (adaptive, held) = (self.submission == Submission::Adaptive, self.held.launches());
        let hold = (!adaptive
            || self.pace.holds(now_ns(), offer.began_ns, self.is_empty(), &self.tuning))
            && self.bars == 0
            && launch.args.len() <= HELD_ARG_BYTES;
        let limit = if adaptive && !offer.in_run { self.pace.limit(held) } else { CHAIN_LAUNCHES };
        let is_in = hold && held < limit && self.held.push_launch(launch, offer.seq, offer.overlap);
        if held + 1 == limit.min(CHAIN_LAUNCHES) {
            self.fills = Some(offer.seq);
        }
        if is_in && !self.is_passing {
            return Ok(());
        }
        let made = match is_in {
            true => Ok(()),
            false if hold => self.make_room_for(outlet, launch, offer),
            false => self.send(outlet),
        };
        let goes_now = !hold || self.is_passing;
        let outcome = made.and_then(|()| {
            if goes_now { outlet.driver.launch(self.stream, launch) } else { Ok(()) }
        });
        if adaptive {
            self.pace.resume(now_ns());
        }
        outcome
    }

    fn make_room_for(
        &mut self,
        outlet: Outlet<'_>,
        launch: &Launch<'_>,
        offer: Offer,
    ) -> DriverResult {
        let [_, last] = self.recent;
        self.recent = [last, self.held.first_mark()];
        self.send_first(outlet, self.held.cut())?;
        if !self.held.push_launch(launch, offer.seq, offer.overlap) {
            self.send(outlet)?;
            self.held.push_launch(launch, offer.seq, offer.overlap);
        }
        Ok(())
    }

    /// Records `mark` exactly behind what is held.
    #[inline]
    pub fn record(&mut self, outlet: Outlet<'_>, mark: &Mark) -> DriverResult {
        let is_in = !self.has_no_steps() && self.fix_loose() && self.held.push_mark(mark);
        if !is_in {
            self.send(outlet)?;
        }
        if is_in && !self.is_passing { Ok(()) } else { outlet.driver.record(mark) }
    }

    /// Keeps `mark` from the driver, if it is still held, and tells whether it did. That behind the last
    /// launch of a full batch stays: the stream needs some, and there it spoils no chain's fit.
    #[inline]
    pub fn withdraw(&mut self, mark: &Mark) -> bool {
        // What is only learnt from loses it too, as it will once there is a chain.
        let is_out =
            self.fills != Some(mark.seq) && self.loose.is_none() && self.held.remove_mark(mark);
        is_out && !self.is_passing
    }

    /// As [`Driver::offer_loose`](crate::driver::Driver::offer_loose). In the midst of a
    /// batch, the marker would keep it from fitting the chain that its neighbours fit.
    pub fn offer_loose(&mut self, mark: &Mark) -> Loose {
        if self.is_empty() {
            Loose::RecordNow
        } else if self.loose.is_some() || self.first_fresh_mark().is_some() {
            Loose::LeftOut
        } else {
            self.loose = Some((self.held.keys().len(), *mark));
            Loose::Taken
        }
    }

    /// Makes the loose marker a step, unless there is no room, as markers must stay in order.
    #[inline]
    fn fix_loose(&mut self) -> bool {
        self.loose.take_if(|(_, mark)| self.held.push_mark(mark));
        self.loose.is_none()
    }

    /// Sends all that is held.
    #[inline]
    pub fn send(&mut self, outlet: Outlet<'_>) -> DriverResult {
        if self.has_no_steps() {
            return Ok(());
        }
        self.recent = [None; 2];
        self.send_first(outlet, self.held.keys().len())
    }

    /// Sends all that is held, for a caller who waits or asks: its next launch goes out at once.
    #[inline]
    pub fn flush(&mut self, outlet: Outlet<'_>) -> DriverResult {
        self.pace.end_burst(&self.tuning);
        self.send(outlet)
    }

    /// Sends what is held, and holds nothing more until each such call has had its
    /// [`unbar`](Self::unbar): other code is about to put work on the stream. Even a call that
    /// fails counts.
    pub fn bar(&mut self, outlet: Outlet<'_>) -> DriverResult {
        self.bars = self.bars.saturating_add(1);
        self.send(outlet)
    }

    /// Takes back one [`bar`](Self::bar).
    pub fn unbar(&mut self) {
        self.bars = self.bars.saturating_sub(1);
    }

    /// A submit is about to wait for `mark`, to get room on the stream. What is held behind it
    /// could not start yet, so it is not due until [`resume`](Self::resume), and its batch stays
    /// whole. Even a call that fails counts.
    pub fn stall(&mut self, outlet: Outlet<'_>, mark: &Mark) -> DriverResult {
        self.stalls = self.stalls.saturating_add(1);
        if self.holds(mark) { self.send(outlet) } else { Ok(()) }
    }

    /// Ends one [`stall`](Self::stall).
    pub fn resume(&mut self, now_ns: u64) {
        self.stalls = self.stalls.saturating_sub(1);
        self.put_off(now_ns);
    }

    /// Starts the wait of held work afresh, as after a send that failed.
    pub fn put_off(&mut self, now_ns: u64) {
        self.pace.resume(now_ns);
    }

    /// Forgets what is held, after a fault.
    pub fn discard(&mut self) {
        self.held.remove(usize::MAX);
        self.loose = None;
        self.recent = [None; 2];
    }

    /// Destroys the chains. They remember kernels, so this comes before one is changed or unloaded.
    pub fn drop_chains(&mut self, outlet: Outlet<'_>) {
        while let Some(chain) = self.cache.pop() {
            outlet.driver.destroy_chain(chain);
        }
    }

    /// Sends the first `end` steps, and the loose marker if it follows no others.
    #[inline(never)]
    fn send_first(&mut self, outlet: Outlet<'_>, end: usize) -> DriverResult {
        let (mut done, mut is_served) = (if self.is_passing { end } else { 0 }, true);
        let mut outcome = self.poll_chains(outlet).and_then(|()| {
            let mut used = Use::default();
            if self.is_passing {
                let batch = self.held.keys().get(..end).unwrap_or_default();
                is_served = self.cache.best_fit(batch, &self.tuning).is_some();
                if is_served {
                    return Ok(());
                }
            } else {
                self.send_steps(outlet, &mut done, end, &mut used)?;
                is_served =
                    used.any() || self.held.launches() < self.tuning.unserved_launches.into();
            }
            // Building comes last, when the device has work to get on with.
            let batch = self.held.keys().get(..end).unwrap_or_default();
            match self.cache.next_to_build(batch, used, &self.tuning) {
                Some(wanted) => self.build(outlet, wanted),
                None => Ok(()),
            }
        });
        let is_passing = !is_served && self.submission == Submission::Adaptive;
        if is_passing && !self.is_passing {
            // What a cut leaves cannot stay held. A failure leaves it so, and the lane as it was.
            let all = self.held.keys().len();
            outcome = outcome.and_then(|()| self.send_plainly(outlet, &mut done, all));
        }
        self.held.remove(if self.is_passing && !is_passing { usize::MAX } else { done });
        if let Some((behind, mark)) = &mut self.loose {
            *behind = behind.saturating_sub(done);
            if *behind == 0 && outcome.is_ok() {
                outcome = outlet.driver.record(mark);
                self.loose.take_if(|_| outcome.is_ok());
            }
        }
        self.is_passing = is_passing && (self.is_passing || outcome.is_ok());
        if outcome.is_err_and(is_fault) {
            self.discard();
        }
        outcome
    }

    fn poll_chains(&mut self, outlet: Outlet<'_>) -> DriverResult {
        while let Err((chain, error)) = self.cache.poll(|chain| outlet.driver.is_built(chain)) {
            self.give_up(outlet, chain, error)?;
        }
        Ok(())
    }

    /// Covers the steps with the chains that fit best, and sends the rest plainly.
    fn send_steps(
        &mut self,
        outlet: Outlet<'_>,
        done: &mut usize,
        end: usize,
        used: &mut Use,
    ) -> DriverResult {
        while let Some(rest) = self.held.keys().get(*done..end).filter(|rest| !rest.is_empty())
            && let Some(fit) = self.cache.best_fit(rest, &self.tuning)
            && self.send_chain(outlet, *done, fit, used)?
        {
            *done += fit.steps;
        }
        self.send_plainly(outlet, done, end)
    }

    /// Tells whether the driver took the chain. One that it refuses is given up.
    fn send_chain(
        &mut self,
        outlet: Outlet<'_>,
        first: usize,
        fit: Fit,
        used: &mut Use,
    ) -> DriverResult<bool> {
        let steps = self.held.steps(first, fit.steps);
        if let Err(error) = outlet.driver.send_chain(fit.raw, self.stream, steps.clone()) {
            return self.give_up(outlet, fit.raw, error).map(|()| false);
        }
        self.cache.note_use(fit, self.held.keys().get(first..).unwrap_or_default(), &steps, used);
        self.report(outlet, first..first + fit.steps, Some(fit.raw));
        Ok(true)
    }

    fn send_plainly(&mut self, outlet: Outlet<'_>, done: &mut usize, end: usize) -> DriverResult {
        let first = *done;
        let outcome = self.held.steps(first, end.saturating_sub(first)).try_for_each(|step| {
            match step {
                Step::Record(mark) => outlet.driver.record(&mark)?,
                Step::Launch(launch) => match outlet.driver.launch(self.stream, &launch) {
                    Err(error) if is_fault(error) => return Err(error),
                    Err(error) => {
                        let (first, newest) = self.held.seqs_from(*done).unwrap_or_default();
                        self.lost.get_or_insert(Refused { error, first, newest });
                    }
                    Ok(()) => {}
                },
            }
            *done += 1;
            Ok(())
        });
        self.report(outlet, first..*done, None);
        outcome
    }

    fn report(&self, outlet: Outlet<'_>, steps: core::ops::Range<usize>, chain: Option<RawChain>) {
        let launches = self.held.keys().get(steps).map_or(0, launches_in);
        if launches > 0 {
            (outlet.sent)(&Sent { stream: self.stream, launches, chain });
        }
    }

    #[cold]
    fn build(&mut self, outlet: Outlet<'_>, wanted: Wanted) -> DriverResult {
        let Wanted { first, steps, purpose } = wanted;
        if let Some(evicted) = self.cache.evict() {
            outlet.driver.destroy_chain(evicted);
        }
        let started = match self.submission {
            Submission::Adaptive => outlet.driver.start_chain(self.held.steps(first, steps)),
            // Its caller has asked for no thread.
            Submission::Batched => outlet.driver.build_chain(self.held.steps(first, steps)),
        };
        match started {
            Ok(chain) => {
                let keys = self.held.keys().get(first..first + steps).unwrap_or_default();
                self.cache.insert(chain, keys, purpose, &self.tuning);
                Ok(())
            }
            Err(error) => self.note_refusal(error),
        }
    }

    fn give_up(&mut self, outlet: Outlet<'_>, chain: RawChain, error: DriverError) -> DriverResult {
        self.cache.remove(chain);
        outlet.driver.destroy_chain(chain);
        self.note_refusal(error)
    }

    /// A chain is only a short cut, so nothing but a fault makes its failure an error.
    fn note_refusal(&mut self, error: DriverError) -> DriverResult {
        self.cache.note_waste();
        if is_fault(error) { Err(error) } else { Ok(()) }
    }
}

fn is_fault(error: DriverError) -> bool {
    error.kind == DriverErrorKind::Fault
}

impl core::fmt::Debug for Outlet<'_> {
    fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        f.debug_struct("Outlet").finish_non_exhaustive()
    }
}
