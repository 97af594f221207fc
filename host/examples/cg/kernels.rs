//! The kernels: those of `kernels.cu`, which says what each does, and their twins for the CPU.

use strandline::Source;
use strandline::cpu::{Group, In, Out};

pub const PTX: &str = include_str!("kernels.ptx");
pub const NAMES: [&str; 5] = ["multiply", "find_alpha", "advance", "find_beta", "turn"];
pub const BLOCK: u32 = 256;

/// The solver's scalars, which stay on the device. The constants below are places in it.
pub type Scalars = [f64; 6];
pub const STATE: usize = 0;
pub const ITERATIONS: usize = 1;
pub const RZ: usize = 2;
const ALPHA: usize = 3;
const BETA: usize = 4;
pub const RR_LIMIT: usize = 5;

pub const RUNNING: f64 = 0.0;
const CONVERGED: f64 = 1.0;
pub const BROKE_DOWN: f64 = 2.0;

pub fn source() -> Source {
    Source::image(PTX)
        .with_hip(Source::cuda_cpp(include_str!("kernels.cu")))
        .cpu_kernel("multiply", multiply)
        .cpu_kernel("find_alpha", find_alpha)
        .cpu_kernel("advance", advance)
        .cpu_kernel("find_beta", find_beta)
        .cpu_kernel("turn", turn)
}

fn total(sums: &[[f64; 2]], count: u32) -> [f64; 2] {
    [0, 1].map(|which| sums[..count as usize].iter().map(|sum| sum[which]).sum())
}

#[expect(clippy::too_many_arguments)]
fn multiply(
    group: &Group,
    q: Out<f64>,
    sums: Out<[f64; 2]>,
    starts: In<u32>,
    columns: In<u32>,
    values: In<f64>,
    p: In<f64>,
    s: In<f64>,
    n: u32,
) {
    if s[STATE] != RUNNING {
        return;
    }
    let mut pq = 0.0;
    for i in group.global_range_below(0, n as usize) {
        let entries = starts[i] as usize..starts[i + 1] as usize;
        let row: f64 = entries.map(|at| values[at] * p[columns[at] as usize]).sum();
        q.set(i, row);
        pq += p[i] * row;
    }
    sums.set(group.id(0), [pq, 0.0]);
}

fn find_alpha(_: &Group, s: Out<f64>, sums: In<[f64; 2]>, count: u32) {
    if s.get(STATE) != RUNNING {
        return;
    }
    match total(&sums, count) {
        [pq, _] if pq > 0.0 => s.set(ALPHA, s.get(RZ) / pq),
        _ => s.set(STATE, BROKE_DOWN),
    }
}

#[expect(clippy::too_many_arguments)]
fn advance(
    group: &Group,
    x: Out<f64>,
    r: Out<f64>,
    sums: Out<[f64; 2]>,
    p: In<f64>,
    q: In<f64>,
    diagonal: In<f64>,
    s: In<f64>,
    n: u32,
) {
    if s[STATE] != RUNNING {
        return;
    }
    let (mut rz, mut rr) = (0.0, 0.0);
    for i in group.global_range_below(0, n as usize) {
        let residual = r.get(i) - s[ALPHA] * q[i];
        x.set(i, x.get(i) + s[ALPHA] * p[i]);
        r.set(i, residual);
        rz += residual * residual / diagonal[i];
        rr += residual * residual;
    }
    sums.set(group.id(0), [rz, rr]);
}

fn find_beta(_: &Group, s: Out<f64>, sums: In<[f64; 2]>, count: u32) {
    if s.get(STATE) != RUNNING {
        return;
    }
    let [rz, rr] = total(&sums, count);
    s.set(BETA, rz / s.get(RZ));
    s.set(RZ, rz);
    s.set(ITERATIONS, s.get(ITERATIONS) + 1.0);
    if rr <= s.get(RR_LIMIT) {
        s.set(STATE, CONVERGED);
    }
}

fn turn(group: &Group, p: Out<f64>, r: In<f64>, diagonal: In<f64>, s: In<f64>, n: u32) {
    if s[STATE] == RUNNING {
        for i in group.global_range_below(0, n as usize) {
            p.set(i, r[i] / diagonal[i] + s[BETA] * p.get(i));
        }
    }
}
