//! The bounds check of cubins and fatbins: every part that a header names lies inside the image.
//!
//! This catches a file that is cut off or whose headers are damaged. The code inside is the driver's
//! to judge.

use super::elf::{self, Checked, ELF_HEADER_BYTES, ELF_MAGIC, at_least, number, part};
use super::image::{Stated, required_blocks};
use super::sys::{CU_JIT_INPUT_CUBIN, CU_JIT_INPUT_FATBINARY, CUjitInputType};
use crate::backend::Param;

const FATBIN_MAGIC: &[u8] = &0xBA55_ED50_u32.to_le_bytes();

const MACHINE_CUDA: u64 = 190;

/// The section types that have a size but no bytes in the file: `SHT_NOBITS`, and CUDA's global,
/// local, shared and reserved shared memory.
const EMPTY_SECTIONS: [u64; 5] = [8, 0x7000_0007, 0x7000_0009, 0x7000_000a, 0x7000_0015];

const FATBIN_HEADER_BYTES: u64 = 16;
const ENTRY_HEADER_BYTES: u64 = 48;
const ENTRY_PTX: u64 = 1;

/// In a kernel's `.nv.info` section: the format of a record with a length, and the records of
/// `.reqntid`, of a parameter, and of one in a list of over 4 KiB.
const INFO_SIZED: u8 = 4;
const INFO_REQUIRED_BLOCK: u8 = 0x10;
const INFO_PARAM: u8 = 0x17;
const INFO_LONG_PARAM: u8 = 0x45;

/// Checks a cubin or a fatbin. `None` if `bytes` begin as neither does.
pub(super) fn check(bytes: &[u8]) -> Option<(CUjitInputType, Checked<Stated>)> {
    let begins =
        |magic: &[u8]| bytes.starts_with(magic) || (!bytes.is_empty() && magic.starts_with(bytes));
    let mut stated = Stated::default();
    let (form, kind, checked) = if begins(ELF_MAGIC) {
        ("cubin", CU_JIT_INPUT_CUBIN, cubin(bytes, &mut stated))
    } else if begins(FATBIN_MAGIC) {
        ("fatbin", CU_JIT_INPUT_FATBINARY, fatbin(bytes, &mut stated))
    } else {
        return None;
    };
    let checked = checked.map_err(|cause| format!("the {form} is cut off or damaged: {cause}"));
    Some((kind, checked.map(|()| stated)))
}

fn cubin(bytes: &[u8], stated: &mut Stated) -> Checked<()> {
    let header = part(bytes, "its header", 0, ELF_HEADER_BYTES)?;
    let machine = number::<2>(header, 18);
    if header[4..6] != [2, 1] || machine != MACHINE_CUDA {
        return Err(format!(
            "it is not 64-bit GPU code (ELF machine {machine}, not {MACHINE_CUDA}); \
             build it with nvcc -cubin"
        ));
    }

    for (name, contents) in elf::sections(bytes, &EMPTY_SECTIONS)? {
        if let Some(kernel) = name.to_string_lossy().strip_prefix(".nv.info.") {
            stated.required_blocks.extend(required_block(contents).map(|it| (kernel.into(), it)));
            stated.params.extend(params(contents).map(|params| (kernel.into(), params)));
        }
    }
    Ok(())
}

/// The attribute and the value of each whole record.
fn records(mut info: &[u8]) -> impl Iterator<Item = (u8, &[u8])> {
    std::iter::from_fn(move || {
        let [format, attribute, low, high, rest @ ..] = info else { return None };
        let length = if *format == INFO_SIZED { u16::from_le_bytes([*low, *high]) } else { 0 };
        let value;
        (value, info) = rest.split_at_checked(length.into())?;
        Some((*attribute, value))
    })
}

fn required_block(info: &[u8]) -> Option<[u32; 3]> {
    let (_, value) =
        records(info).find(|(key, value)| (*key, value.len()) == (INFO_REQUIRED_BLOCK, 12))?;
    Some([0, 4, 8].map(|offset| number::<4>(value, offset) as u32))
}

fn params(info: &[u8]) -> Option<Vec<Param>> {
    let listed = records(info).filter(|(key, _)| matches!(*key, INFO_PARAM | INFO_LONG_PARAM));
    let read = listed.map(|(key, value)| {
        ((key, value.len()) == (INFO_PARAM, 12)).then(|| Param {
            offset_bytes: number::<2>(value, 6) as u32,
            size_bytes: number::<4>(value, 8) as u32 >> 18,
        })
    });
    let mut params: Vec<_> = read.collect::<Option<_>>()?;
    params.sort_by_key(|param| param.offset_bytes);
    Some(params)
}

fn fatbin(bytes: &[u8], stated: &mut Stated) -> Checked<()> {
    let header = part(bytes, "its header", 0, FATBIN_HEADER_BYTES)?;
    let header_bytes = at_least("its header", number::<2>(header, 6), FATBIN_HEADER_BYTES)?;
    let mut rest = part(bytes, "its contents", header_bytes, number::<8>(header, 8))?;
    loop {
        let header = part(rest, "an entry's header", 0, ENTRY_HEADER_BYTES)?;
        let header_bytes =
            at_least("an entry's header", number::<4>(header, 4), ENTRY_HEADER_BYTES)?;
        let code = part(rest, "an entry", header_bytes, number::<8>(header, 8))?;
        part(rest, "an entry's name", number::<4>(header, 32), number::<4>(header, 36))?;
        let compressed = part(code, "compressed code", 0, number::<4>(header, 16))?;
        if code.starts_with(ELF_MAGIC) {
            cubin(code, stated)?;
        } else if number::<2>(header, 0) == ENTRY_PTX && compressed.is_empty() {
            stated.required_blocks.extend(required_blocks(&String::from_utf8_lossy(code)));
        }
        rest = &rest[header_bytes as usize + code.len()..];
        if rest.is_empty() {
            return Ok(());
        }
    }
}
