//! Blurs pictures and finds their edges, several at a time, on the GPU or the CPU.
//!
//! ```text
//! cargo run --release --example edges -- [IMAGE...] [--out DIR]
//! ```
//!
//! `filter.rs` is the part that uses Strandline. The rest reads and writes files.

mod filter;
mod outputs;
mod picture;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::error::Error;
use std::io::{Write, stdout};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use filter::{Filter, Pending};
use lexopt::Arg::{Long, Short, Value};
use outputs::Outputs;
use strandline::Device;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const USAGE: &str = "usage: edges [IMAGE...] [--out DIR]

Blurs each PNG or JPEG file, finds its edges, and writes them to DIR/NAME.png. With no IMAGE it
uses a generated picture. DIR is edges-out unless given. A second input of the same name becomes
NAME-2.png. An input is never overwritten; any other file of a result's name is.
STRANDLINE_BACKEND=cuda, cpu, hip or offload chooses the device.";

/// The next file is read only while less than this is in flight, which bounds the memory in use.
const PICTURES_IN_FLIGHT: usize = 4;
const PIXELS_IN_FLIGHT: u64 = 1 << 27;

fn main() -> ExitCode {
    let (inputs, folder) = match arguments() {
        Ok(arguments) => arguments,
        Err(error) => {
            eprintln!("edges: {error}\n{USAGE}");
            return ExitCode::from(2);
        }
    };
    let outcome = Device::auto().map_err(Into::into).and_then(|device| {
        say(format!("running on {device}, because {}", device.why_chosen().unwrap_or_default()));
        run(&device, &inputs, &folder, |input, outcome| match outcome {
            Ok(output) => say(format!("{} -> {}", input.display(), output.display())),
            Err(error) => eprintln!("edges: {}: {error}", input.display()),
        })
    });
    if let Err(error) = outcome {
        eprintln!("edges: {error}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}

/// Unlike `println!`, lets the work go on when the output is a pipe that has been closed.
fn say(line: String) {
    let _ = writeln!(stdout(), "{line}");
}

fn arguments() -> Result<(Vec<PathBuf>, PathBuf)> {
    let (mut inputs, mut folder) = (Vec::new(), PathBuf::from("edges-out"));
    let mut parser = lexopt::Parser::from_env();
    while let Some(argument) = parser.next()? {
        match argument {
            Value(input) => inputs.push(input.into()),
            Long("out") => folder = parser.value()?.into(),
            Long("help") | Short('h') => {
                say(USAGE.into());
                std::process::exit(0);
            }
            _ => return Err(argument.unexpected().into()),
        }
    }
    Ok((inputs, folder))
}

/// Filters every input, and reports where its result went or why it has none. Fails at the end if
/// any input did.
fn run(
    device: &Device,
    inputs: &[PathBuf],
    folder: &Path,
    mut report: impl FnMut(&Path, Result<PathBuf>),
) -> Result<()> {
    let filter = Filter::new(device)?;
    let mut outputs = Outputs::new(folder, inputs)?;
    let generated = inputs.is_empty().then(|| (Path::new("generated"), Ok(picture::generate())));
    let files = inputs.iter().map(|input| (input.as_path(), picture::read(input)));

    let mut failures = 0;
    let mut finish = |(input, pending): Job| {
        let outcome = pending.and_then(|pending| outputs.write(input, &pending.wait()?));
        failures += usize::from(outcome.is_err());
        report(input, outcome);
    };
    let mut in_flight = VecDeque::new();
    for (input, picture) in generated.into_iter().chain(files) {
        in_flight.push_back((input, picture.and_then(|picture| Ok(filter.start(&picture)?))));
        while let Some(oldest) = make_room(&mut in_flight) {
            finish(oldest);
        }
    }
    in_flight.into_iter().for_each(finish);
    match failures {
        0 => Ok(()),
        _ => Err(format!("{failures} of {} pictures failed", inputs.len().max(1)).into()),
    }
}

/// An input and its work. A failure waits its turn too, so that reports come in order.
type Job<'a> = (&'a Path, Result<Pending>);

/// Takes the oldest job if too much is in flight.
fn make_room<'a>(jobs: &mut VecDeque<Job<'a>>) -> Option<Job<'a>> {
    let pixels: u64 = jobs.iter().flat_map(|(_, pending)| pending).map(Pending::pixel_count).sum();
    (jobs.len() >= PICTURES_IN_FLIGHT || pixels >= PIXELS_IN_FLIGHT).then(|| jobs.pop_front())?
}
