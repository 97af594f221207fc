//! One session's streams, each an in-order queue, and their marks that have not been reported.

use std::collections::VecDeque;
use std::pin::Pin;
use std::task::{Context, Waker};
use std::time::Duration;

use strandline::backend::Priority;
use strandline::{Device, Event, EventFuture, Queue, QueueFlags, Result, Submit};
use strandline_core::Seq;
use strandline_remote::STREAMS;

/// How long a submit may wait for room. A client that keeps to its depth never fills a queue.
const ROOM: Duration = Duration::from_millis(250);

struct Mark {
    value: u32,
    /// Its place among all marks of the session.
    number: u64,
    event: Event,
    /// Wakes a sleeping server.
    alarm: Option<EventFuture>,
}

#[derive(Default)]
struct Stream {
    queue: Option<(Priority, Queue)>,
    marks: VecDeque<Mark>,
    /// The value of the newest mark, be it reported or not.
    newest: u32,
    /// What its next command must follow: the newest wanted mark of each other stream.
    waits: Vec<(usize, u64, Event)>,
}

#[derive(Default)]
pub struct Streams {
    streams: [Stream; STREAMS],
    marks_made: u64,
    /// Scratch.
    events: Vec<Event>,
    reached: Vec<(u64, usize, u32)>,
}

/// Whether the counter value `a` comes after `b`.
fn is_after(a: u32, b: u32) -> bool {
    a != b && Seq(b.into()).reached_by(a)
}

impl Streams {
    /// The next command of a stream, behind the marks that it was told to wait for.
    pub fn next(
        &mut self,
        device: &Device,
        index: usize,
        priority: Priority,
    ) -> Result<Submit<'_>> {
        let Stream { queue, marks, waits, .. } = &mut self.streams[index];
        self.events.clear();
        self.events.extend(waits.drain(..).map(|(.., event)| event));
        let kept = match queue.take_if(|(old, _)| *old == priority) {
            Some((_, kept)) => kept,
            None => {
                // Marks must be reached in order, even if the client has not waited for the old stream.
                self.events.extend(marks.back().map(|mark| mark.event.clone()));
                let rank = match priority {
                    Priority::Low => QueueFlags::PRIORITY_LOW,
                    Priority::Normal => QueueFlags::empty(),
                    Priority::High => QueueFlags::PRIORITY_HIGH,
                };
                device.queue(QueueFlags::SUBMISSION_IMMEDIATE | rank)?
            }
        };
        Ok(queue.insert((priority, kept)).1.after(&self.events).by(ROOM))
    }

    /// Whether a mark with this value can be the stream's next.
    pub fn can_mark(&self, index: usize, value: u32) -> bool {
        is_after(value, self.streams[index].newest)
    }

    pub fn mark(
        &mut self,
        device: &Device,
        index: usize,
        priority: Priority,
        value: u32,
    ) -> Result {
        let event = self.next(device, index, priority)?.with_event().barrier()?;
        self.marks_made += 1;
        let stream = &mut self.streams[index];
        stream.marks.push_back(Mark { value, number: self.marks_made, event, alarm: None });
        stream.newest = value;
        Ok(())
    }

    /// Has the next command of stream `index` follow a mark of `other`. False if that was never sent.
    pub fn wait(&mut self, index: usize, other: usize, value: u32) -> bool {
        let Stream { marks, newest, .. } = &self.streams[other];
        if is_after(value, *newest) {
            return false;
        }
        // One that is not listed has been reached.
        if let Some(mark) = marks.iter().rev().find(|mark| mark.value == value) {
            let wait = (other, mark.number, mark.event.clone());
            let waits = &mut self.streams[index].waits;
            match waits.iter_mut().find(|(stream, ..)| *stream == other) {
                Some(known) if known.1 < wait.1 => *known = wait,
                Some(_) => {}
                None => waits.push(wait),
            }
        }
        true
    }

    /// Tells `report` of the marks that have been reached, each before any whose work waited for it.
    /// Gives whether there were any.
    pub fn collect(&mut self, mut report: impl FnMut(usize, u32)) -> Result<bool> {
        // A mark that is found late in one round may have waited for one that was asked after early.
        let mut found = usize::MAX;
        while found != self.reached.len() {
            found = self.reached.len();
            for (index, Stream { marks, .. }) in self.streams.iter_mut().enumerate() {
                while let Some(mark) = marks.front()
                    && mark.event.is_done()?
                {
                    self.reached.push((mark.number, index, mark.value));
                    marks.pop_front();
                }
            }
        }
        self.reached.sort_unstable();
        self.reached.drain(..).for_each(|(_, index, value)| report(index, value));
        Ok(found > 0)
    }

    pub fn have_marks(&self) -> bool {
        self.streams.iter().any(|stream| !stream.marks.is_empty())
    }

    /// Has `waker` woken when any stream reaches its next mark. False if one already has.
    pub fn wake_at_next_mark(&mut self, waker: &Waker) -> bool {
        let mut oldest = self.streams.iter_mut().filter_map(|stream| stream.marks.front_mut());
        oldest.all(|Mark { event, alarm, .. }| {
            let alarm = alarm.get_or_insert_with(|| event.clone().into_future());
            Pin::new(alarm).poll(&mut Context::from_waker(waker)).is_pending()
        })
    }
}
