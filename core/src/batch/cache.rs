//! Which cached chain fits a run of steps, and when building one will pay.
//!
//! A chain is built once its lack has cost as much as building it will. So whatever comes next,
//! building never takes more than a few times what chains could have saved so far.

use super::held::CHAIN_STEPS;
use super::key::{Key, from_start, launches_in, mix};
use super::{Overlap, RawChain, Steps, Tuning};

/// The most chains that a stream keeps.
pub const CACHED_CHAINS: usize = 32;

/// How many chains that do not exist are kept in mind.
const CANDIDATES: usize = 64;

/// How often wasted builds may double the price of the next.
const MAX_CAUTION: u32 = 8;

/// What a chain saves over plain calls for `keys`, with so many `overlaps` of theirs in it. `new_kernels` is
/// how many of them must be put in, or `None` if it has only ever had these.
fn saving_ns(keys: &[Key], new_kernels: Option<usize>, overlaps: usize, tuning: &Tuning) -> u64 {
    let launches = launches_in(keys);
    if launches < tuning.shortest_chain.into() {
        return 0;
    }
    let marks = keys.len() - launches;
    let plain_ns = times(launches, tuning.launch_ns)
        + times(marks, tuning.record_ns)
        + times(overlaps, tuning.overlap_ns);
    let chained_ns = u64::from(tuning.chain_ns)
        + times(launches, tuning.chained_launch_ns)
        + times(marks, tuning.chained_record_ns)
        + new_kernels
            .map_or(0, |new| times(new, tuning.new_kernel_ns) + times(launches, tuning.altered_ns));
    plain_ns.saturating_sub(chained_ns)
}

fn times(count: usize, each_ns: u32) -> u64 {
    count as u64 * u64::from(each_ns)
}

fn overlaps_in(keys: &[Key]) -> usize {
    from_start(keys).filter(|key| key.overlap != Overlap::NONE).count()
}

#[derive(Debug)]
struct Cached {
    raw: RawChain,
    /// What was last sent through it, with the overlaps that it was built for.
    keys: heapless::Vec<Key, CHAIN_STEPS>,
    used: u64,
    /// The part of its building that it has not yet earned back.
    debt_ns: u64,
    is_built: bool,
    /// Whether its last batch brought mostly new arguments, and so it is no place's own.
    is_spare: bool,
    /// Whether it has had other kernels than it was built with, or was built to take any.
    is_altered: bool,
}

impl Cached {
    /// How it serves the start of `keys`, if it keeps their order and saves anything.
    fn fit(&self, keys: &[Key], tuning: &Tuning) -> Option<Fit> {
        let start = keys.get(..self.keys.len())?;
        let (mut new_kernels, mut new_args, mut overlaps, mut keeps_order) =
            (0u16, 0u16, 0u16, true);
        // With no branch, so that it takes many steps at a time.
        for (old, new) in self.keys.iter().zip(start) {
            keeps_order &= (old.is_launch() == new.is_launch()) & new.overlap.allows(old.overlap);
            new_kernels = new_kernels.wrapping_add((old.kernel != new.kernel).into());
            new_args = new_args.wrapping_add((old.args != new.args).into());
            overlaps = overlaps.wrapping_add((old.overlap != Overlap::NONE).into());
        }
        let [new_kernels, new_args, overlaps] =
            keeps_order.then_some([new_kernels, new_args, overlaps].map(usize::from))?;
        let is_altered = self.is_altered || new_kernels > 0;
        let saving_ns = saving_ns(start, is_altered.then_some(new_kernels), overlaps, tuning);
        let rewriting_ns = times(new_args, tuning.same_args_ns);
        (saving_ns > 0).then_some(Fit {
            raw: self.raw,
            steps: start.len(),
            saving_ns,
            rewriting_ns,
            is_stranger: 2 * new_args > start.len(),
            is_altered,
        })
    }
}

/// A chain that does not exist, and what its lack has cost.
#[derive(Clone, Copy, Debug, Default)]
struct Candidate {
    digest: u64,
    is_general: bool,
    lost_ns: u64,
    used: u64,
}

/// A cached chain for the first `steps` of a run.
#[derive(Clone, Copy, Debug)]
pub(super) struct Fit {
    pub(super) raw: RawChain,
    pub(super) steps: usize,
    /// With new arguments for every launch.
    saving_ns: u64,
    /// What the arguments that really are new cost of that.
    rewriting_ns: u64,
    /// Whether most of them are.
    is_stranger: bool,
    /// Whether the chain is then altered.
    is_altered: bool,
}

/// What a chain is built for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Purpose {
    /// Kernels with their arguments, as they come at one place of a step.
    Place,
    /// Kernels, with any arguments.
    Kernels,
    /// Any kernels.
    Any,
}

/// A chain for so many `steps` of a batch, from its `first`.
#[derive(Clone, Copy, Debug)]
pub(super) struct Wanted {
    pub(super) first: usize,
    pub(super) steps: usize,
    pub(super) purpose: Purpose,
}

/// What chains have done for a batch.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Use {
    /// How many of its first steps they took.
    steps: usize,
    saved_ns: u64,
    /// What it cost to give them new arguments.
    rewriting_ns: u64,
    /// The least digest of those launches, which stands for them all. It is mostly the same from one
    /// visit to the next if most of them are, and otherwise hardly ever.
    least_new: Option<u32>,
}

impl Use {
    pub(super) fn any(&self) -> bool {
        self.steps > 0
    }
}

#[derive(Debug)]
pub(super) struct Cache {
    chains: heapless::Vec<Cached, CACHED_CHAINS>,
    candidates: [Candidate; CANDIDATES],
    /// Counts uses, to tell the least recent.
    turn: u64,
    caution: u32,
}

impl Cache {
    pub(super) fn new() -> Self {
        let candidates = [Candidate::default(); CANDIDATES];
        Self { chains: heapless::Vec::new(), candidates, turn: 0, caution: 0 }
    }

    /// The chain that saves the most on the start of `keys`, if any saves anything.
    pub(super) fn best_fit(&self, keys: &[Key], tuning: &Tuning) -> Option<Fit> {
        let built = self.chains.iter().filter(|chain| chain.is_built);
        let fits = built.filter_map(|chain| Some((chain, chain.fit(keys, tuning)?)));
        let best = fits.max_by_key(|(chain, fit)| {
            let all_ns = times(fit.steps, tuning.same_args_ns);
            let (gain_ns, age) = match (fit.is_stranger, chain.is_spare) {
                (false, _) => {
                    (all_ns.saturating_mul(2).saturating_sub(fit.rewriting_ns), chain.used)
                }
                // The least recent, so that places which share spare chains come to have one each.
                (true, true) => (all_ns, !chain.used),
                // The place that has it would have to put its own arguments back.
                (true, false) => (0, !chain.used),
            };
            // To alter a chain would slow it for good.
            (fit.is_altered == chain.is_altered, fit.saving_ns.saturating_add(gain_ns), age)
        });
        best.map(|(_, fit)| fit)
    }

    /// Whether a chain for the start of `keys` is being built.
    fn awaits(&self, keys: &[Key], tuning: &Tuning) -> bool {
        self.chains.iter().any(|chain| !chain.is_built && chain.fit(keys, tuning).is_some())
    }

    /// Asks after each chain that is being built. Gives one that has failed, and why.
    pub(super) fn poll<E>(
        &mut self,
        is_built: impl Fn(RawChain) -> Result<bool, E>,
    ) -> Result<(), (RawChain, E)> {
        for chain in self.chains.iter_mut().filter(|chain| !chain.is_built) {
            chain.is_built = is_built(chain.raw).map_err(|error| (chain.raw, error))?;
        }
        Ok(())
    }

    /// Notes that `fit` has been sent with `steps`, the start of `keys`, and adds that to `used`.
    pub(super) fn note_use(&mut self, fit: Fit, keys: &[Key], steps: &Steps<'_>, used: &mut Use) {
        self.turn = self.turn.wrapping_add(1);
        used.steps = used.steps.saturating_add(fit.steps);
        used.saved_ns = used.saved_ns.saturating_add(fit.saving_ns);
        used.rewriting_ns = used.rewriting_ns.saturating_add(fit.rewriting_ns);
        if let Some(chain) = self.chains.iter_mut().find(|chain| chain.raw == fit.raw) {
            for ((old, new), digest) in chain.keys.iter_mut().zip(keys).zip(steps.digests()) {
                if old.args != new.args {
                    used.least_new = Some(used.least_new.map_or(digest, |least| least.min(digest)));
                }
                *old = Key { overlap: old.overlap, ..*new };
            }
            (chain.used, chain.is_spare) = (self.turn, fit.is_stranger);
            chain.is_altered = fit.is_altered;
            let indebted = chain.debt_ns > 0;
            chain.debt_ns = chain.debt_ns.saturating_sub(fit.saving_ns);
            if indebted && chain.debt_ns == 0 {
                self.caution = self.caution.saturating_sub(1);
            }
        }
    }

    /// Notes what a `batch` has lost for want of a chain. Gives the one that should now be built.
    pub(super) fn next_to_build(
        &mut self,
        batch: &[Key],
        used: Use,
        tuning: &Tuning,
    ) -> Option<Wanted> {
        // What a chain that is on its way will save is no reason for another.
        if self.awaits(batch, tuning) {
            return None;
        }
        let whole = |purpose| Some(Wanted { first: 0, steps: batch.len(), purpose });
        if self.wants_own(batch.len(), used, tuning) {
            return whole(Purpose::Place);
        }
        if self.wants_exact(batch, used.saved_ns, tuning) {
            return whole(Purpose::Kernels);
        }
        let general = |first, steps| Wanted { first, steps, purpose: Purpose::Any };
        let start = self.wants_general(batch, used.saved_ns, tuning).map(|steps| general(0, steps));
        start.or_else(|| {
            let rest = batch
                .get(used.steps..)
                .filter(|rest| used.steps > 0 && !self.awaits(rest, tuning))?;
            self.wants_general(rest, 0, tuning).map(|steps| general(used.steps, steps))
        })
    }

    /// Whether a batch of so many `steps` should get a chain to itself, since arguments that keep coming
    /// back have to be put in again. So each place in a step that repeats comes to have one.
    fn wants_own(&mut self, steps: usize, used: Use, tuning: &Tuning) -> bool {
        let are_many =
            used.rewriting_ns.saturating_mul(3) >= times(used.steps, tuning.same_args_ns);
        used.least_new.filter(|_| are_many).is_some_and(|least| {
            self.count_miss(
                (mix(mix(3, least.into()), steps as u64), false),
                used.rewriting_ns,
                steps,
                tuning,
            )
        })
    }

    /// Notes that chains saved `saved_ns` on a whole batch, and tells whether one that is made for
    /// just these kernels should now be built.
    fn wants_exact(&mut self, keys: &[Key], saved_ns: u64, tuning: &Tuning) -> bool {
        let lost_ns = saving_ns(keys, None, overlaps_in(keys), tuning).saturating_sub(saved_ns);
        let words =
            from_start(keys).map(|key| u64::from(key.kernel) << 8 | u64::from(key.overlap.bits()));
        lost_ns > 0 && self.count_miss((words.fold(1, mix), false), lost_ns, keys.len(), tuning)
    }

    /// Notes that chains saved `saved_ns` on `keys`. Gives the number of their steps for which one
    /// should now be built to take any kernels: a power of two of launches, so that a few serve
    /// every batch.
    fn wants_general(&mut self, keys: &[Key], saved_ns: u64, tuning: &Tuning) -> Option<usize> {
        let launches = 1 << launches_in(keys).checked_ilog2()?;
        let mut starts = keys.iter().enumerate().filter(|(_, key)| key.is_launch());
        let start = keys.get(..starts.nth(launches).map_or(keys.len(), |(at, _)| at))?;
        let share_ns = saved_ns.checked_div(keys.len() as u64)?.saturating_mul(start.len() as u64);
        let lost_ns = saving_ns(start, Some(launches), 0, tuning).saturating_sub(share_ns);
        let words = from_start(start)
            .map(|key| u64::from(key.is_launch()) << 8 | u64::from(key.overlap.bits()));
        let wanted = lost_ns > 0
            && self.count_miss((words.fold(2, mix), true), lost_ns, start.len(), tuning);
        wanted.then_some(start.len())
    }

    /// Tells whether to build a chain: once its misses have cost more than building it would.
    fn count_miss(
        &mut self,
        (digest, is_general): (u64, bool),
        lost_ns: u64,
        steps: usize,
        tuning: &Tuning,
    ) -> bool {
        self.turn = self.turn.wrapping_add(1);
        let known_or_oldest =
            |candidate: &&mut Candidate| (candidate.digest != digest, candidate.used);
        let Some(candidate) = self.candidates.iter_mut().min_by_key(known_or_oldest) else {
            return false;
        };
        let before_ns = if candidate.digest == digest { candidate.lost_ns } else { 0 };
        *candidate = Candidate {
            digest,
            is_general,
            lost_ns: before_ns.saturating_add(lost_ns),
            used: self.turn,
        };
        let is_worth_it =
            candidate.lost_ns >= build_ns(steps, tuning) << self.caution.min(MAX_CAUTION);
        if is_worth_it {
            *candidate = Candidate::default();
            // The misses of a general chain are those of others too.
            let overlapping = self.candidates.iter_mut().filter(|it| is_general || it.is_general);
            overlapping.for_each(|it| it.lost_ns /= 2);
        }
        is_worth_it
    }

    /// Makes room for a chain if there is none, by giving up the one that was used longest ago.
    pub(super) fn evict(&mut self) -> Option<RawChain> {
        let oldest = self.chains.iter().min_by_key(|chain| chain.used);
        let (raw, debt_ns) =
            oldest.filter(|_| self.chains.is_full()).map(|chain| (chain.raw, chain.debt_ns))?;
        if debt_ns > 0 {
            self.note_waste();
        }
        self.remove(raw);
        Some(raw)
    }

    /// Takes a chain that is being built, after [`evict`](Self::evict).
    pub(super) fn insert(
        &mut self,
        raw: RawChain,
        keys: &[Key],
        purpose: Purpose,
        tuning: &Tuning,
    ) {
        self.turn = self.turn.wrapping_add(1);
        let debt_ns = build_ns(keys.len(), tuning);
        let mut chain = Cached {
            raw,
            keys: heapless::Vec::new(),
            used: self.turn,
            debt_ns,
            is_built: false,
            is_spare: purpose == Purpose::Kernels,
            is_altered: purpose == Purpose::Any,
        };
        from_start(keys).for_each(|key| _ = chain.keys.push(key));
        let _ = self.chains.push(chain);
    }

    /// Notes a build that came to nothing, so that the next needs twice the evidence.
    pub(super) fn note_waste(&mut self) {
        self.caution = MAX_CAUTION.min(self.caution.saturating_add(1));
    }

    pub(super) fn remove(&mut self, raw: RawChain) {
        let at = self.chains.iter().position(|chain| chain.raw == raw);
        if let Some(last) = at.and_then(|_| self.chains.pop())
            && let Some(place) = at.and_then(|at| self.chains.get_mut(at))
        {
            *place = last;
        }
    }

    /// Gives up any one chain.
    pub(super) fn pop(&mut self) -> Option<RawChain> {
        self.chains.pop().map(|chain| chain.raw)
    }
}

fn build_ns(steps: usize, tuning: &Tuning) -> u64 {
    steps as u64 * u64::from(tuning.build_step_ns)
}
