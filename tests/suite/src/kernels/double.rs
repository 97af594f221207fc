//! The kernels of `kernels.cu`, for the driver's double: their PTX signatures, and a closure that
//! does the work of each one's whole grid. The double checks every access.

use bytemuck::Pod;
use strandline::f16;
use strandline_cuda_double::hip::Rocm;
use strandline_cuda_double::{Config, Double, Fault, Launch, code};

use super::{cells, echoed};
use crate::Target;
use crate::gate::Words;

type Ran = Result<(), Fault>;
type Body = fn(&Launch) -> Ran;

/// Each kernel's name, parameter types and body.
const KERNELS: &[(&str, &str, Body)] = &[
    ("add", "u64 u64 u32 u32", |launch| add(launch, 0, guarded(launch, 3))),
    ("gated_add", "u64 u64 u64 u32 u32", gated_add),
    ("step", "u64 u32", step),
    ("saxpy", "f32 u64 u64 u32", saxpy),
    ("double_f16", "u64 u32", |launch| update(launch, 0, guarded(launch, 1), |_, x: f16| x + x)),
    ("visit", "u64 u64 triple", |launch| visit(launch, [0; 3])),
    ("visit_with_offset", "u64 u64 triple triple", |launch| visit(launch, launch.arg(3))),
    ("reverse", "u64 u32 u32 u32 u32", reverse),
    ("echo", "u8 f64 u16 triple u64 u8", echo),
    ("hungry", "u64 u64", hungry),
    ("fault", "", |_| Err(Fault(code::LAUNCH_FAILED))),
];

pub(crate) fn names() -> impl Iterator<Item = &'static str> {
    KERNELS.iter().map(|(name, ..)| *name)
}

/// A driver that has these kernels.
pub(crate) fn double() -> Double {
    with_kernels(Double::new())
}

/// The same for a target over a double of HIP.
pub(crate) fn hip_double(target: Target) -> Option<Double> {
    let config = Config { hip: Some(target.rocm()?), ..Config::default() };
    Some(with_kernels(Double::with(config)))
}

impl Target {
    /// What it stands in for, if it is a double of HIP.
    pub fn rocm(self) -> Option<Rocm> {
        match self {
            Self::HipWave32 => Some(Rocm { major: 7, wavefront_items: 32 }),
            Self::HipWave64 => Some(Rocm { major: 6, wavefront_items: 64 }),
            _ => None,
        }
    }
}

fn with_kernels(double: Double) -> Double {
    KERNELS.iter().for_each(|(name, _, body)| double.kernel(name, *body));
    double
}

pub(super) fn ptx() -> String {
    let param = |(index, kind)| match kind {
        "triple" => format!(".param .align 4 .b8 p{index}[12]"),
        _ => format!(".param .{kind} p{index}"),
    };
    let entries = KERNELS.iter().map(|(name, params, _)| {
        let params: Vec<_> = params.split_whitespace().enumerate().map(param).collect();
        let registers = if *name == "hungry" { 64 } else { 32 };
        format!(".visible .entry {name}({}) .maxnreg {registers} {{ ret; }}\n", params.join(", "))
    });
    format!(".version 8.0\n.target sm_50\n.address_size 64\n{}", entries.collect::<String>())
}

/// The work-items below the count in argument `index`.
fn guarded(launch: &Launch, index: usize) -> usize {
    launch.threads()[0].min(launch.arg::<u32>(index).into()) as usize
}

/// Maps the first `count` elements of argument `index`.
fn update<T: Pod>(launch: &Launch, index: usize, count: usize, map: impl Fn(usize, T) -> T) -> Ran {
    let old = launch.read(launch.arg(index), count)?.into_iter().enumerate();
    launch.write(launch.arg(index), &old.map(|(i, x)| map(i, x)).collect::<Vec<_>>())
}

fn add(launch: &Launch, first: usize, count: usize) -> Ran {
    if count == 0 {
        return Ok(());
    }
    let (dst, src, value) = (launch.arg(first), launch.arg(first + 1), launch.arg(first + 2));
    let old = launch.read::<u32>(if src == 0 { dst } else { src }, count)?;
    launch.write(dst, &old.iter().map(|x| x.wrapping_add(value)).collect::<Vec<_>>())
}

fn gated_add(launch: &Launch) -> Ran {
    // SAFETY: a rig outlives its work.
    unsafe { Words::pass(launch.arg(0), || launch.is_stopped()) };
    add(launch, 1, launch.arg::<u32>(4) as usize)
}

fn step(launch: &Launch) -> Ran {
    update(launch, 0, 1, |_, state: u32| state.wrapping_mul(31).wrapping_add(launch.arg(1)))
}

fn saxpy(launch: &Launch) -> Ran {
    let (a, x) = (launch.arg::<f32>(0), launch.read::<f32>(launch.arg(1), guarded(launch, 3))?);
    update(launch, 2, x.len(), |i, y: f32| y + a * x[i])
}

fn visit(launch: &Launch, offset: [u32; 3]) -> Ran {
    launch.write(launch.arg(1), &[launch.grid, launch.block])?;
    let sides: [u32; 3] = launch.arg(2);
    let mut visits = launch.read::<u32>(launch.arg(0), sides.iter().product::<u32>() as usize)?;
    let items = launch.threads().map(|count| 0..count as usize);
    cells(items, sides, offset).for_each(|cell| visits[cell] += 1);
    launch.write(launch.arg(0), &visits)
}

fn reverse(launch: &Launch) -> Ran {
    let [pad, pad_len, scratch, len] = [1, 2, 3, 4].map(|index| launch.arg::<u32>(index));
    assert!(pad + pad_len <= scratch && scratch.is_multiple_of(8));
    assert!(scratch + 8 * len <= launch.shared_bytes);
    let mut values = launch.read::<u64>(launch.arg(0), launch.threads()[0] as usize)?;
    values.chunks_mut(launch.block[0] as usize).for_each(<[u64]>::reverse);
    launch.write(launch.arg(0), &values)
}

fn echo(launch: &Launch) -> Ran {
    let all = echoed(launch.arg(0), launch.arg(1), launch.arg(2), launch.arg(3), launch.arg(5));
    launch.write(launch.arg(4), &all)
}

fn hungry(launch: &Launch) -> Ran {
    let sum: u32 = launch.read::<u32>(launch.arg(1), 80)?.iter().sum();
    update(launch, 0, launch.threads()[0] as usize, |_, old: u32| old + sum)
}
