//! Module images, made safe to hand to the driver.
//!
//! The driver takes an image with no length, and reads as far as its headers or a NUL say. An
//! [`Image`] is aligned, ends in a NUL, and has no header that points past its end.

use std::collections::HashMap;
use std::ffi::c_void;

use super::binary;
use super::sys::{CU_JIT_INPUT_PTX, CUjitInputType};
use crate::backend::Param;
use crate::{Error, ErrorKind, Result};

/// The block size that each kernel was built for, if it was. The driver cannot be asked.
pub(super) type RequiredBlocks = HashMap<String, [u32; 3]>;

/// What an image says of its kernels.
#[derive(Default)]
pub(crate) struct Stated {
    pub(crate) required_blocks: RequiredBlocks,
    /// For a driver that is too old to tell. Only an uncompressed cubin says.
    pub(crate) params: HashMap<String, Vec<Param>>,
}

/// Checked PTX, or a checked cubin or fatbin.
pub(crate) struct Image {
    words: Vec<u64>,
    input: (CUjitInputType, usize),
    pub(crate) stated: Stated,
}

impl Image {
    pub(super) fn new(bytes: &[u8]) -> Result<Self> {
        if let Some((kind, checked)) = binary::check(bytes) {
            return Ok(Self::copy_of(bytes, kind, checked.map_err(build_error)?));
        }
        let ptx = text(bytes).map_err(|cause| {
            build_error(format!(
                "the module's {} bytes are no PTX, cubin or fatbin: {cause}",
                bytes.len()
            ))
        })?;
        if ptx.trim().is_empty() {
            return Err(build_error(
                "the module is empty: it must be PTX, a cubin or a fatbin".into(),
            ));
        }
        let stated = Stated { required_blocks: required_blocks(&ptx), ..Stated::default() };
        Ok(Self::copy_of(ptx.as_bytes(), CU_JIT_INPUT_PTX, stated))
    }

    fn copy_of(bytes: &[u8], kind: CUjitInputType, stated: Stated) -> Self {
        let mut words = vec![0u64; bytes.len().div_ceil(8) + 1];
        bytemuck::cast_slice_mut(&mut words)[..bytes.len()].copy_from_slice(bytes);
        Self { words, input: (kind, bytes.len() + usize::from(kind == CU_JIT_INPUT_PTX)), stated }
    }

    /// Its kind and its length in bytes, for the linker.
    pub(super) fn as_input(&self) -> (CUjitInputType, usize) {
        self.input
    }

    /// Whether it names a function by which device code launches kernels or graphs, or changes a
    /// graph's nodes. No node can be rewritten to such a kernel. A compressed fatbin hides its names.
    pub(super) fn launches_kernels(&self) -> bool {
        let bytes: &[u8] = bytemuck::cast_slice(&self.words);
        let names =
            ["cudaLaunchDevice", "cudaCDP2Launch", "cudaGraphLaunch", "cudaGraphKernelNode"];
        names.iter().any(|name| memchr::memmem::find(bytes, name.as_bytes()).is_some())
    }

    /// With the NUL of PTX.
    pub(crate) fn bytes(&self) -> &[u8] {
        &bytemuck::cast_slice(&self.words)[..self.input.1]
    }

    pub(super) fn as_ptr(&self) -> *const c_void {
        self.words.as_ptr().cast()
    }
}

pub(crate) fn build_error(message: String) -> Error {
    Error::new(ErrorKind::Build, message)
}

/// Source text as it would be from a clean file: UTF-8, with bare line feeds and no NUL.
///
/// With no control character and only whole UTF-8, it cannot begin as a binary image does.
pub(crate) fn text(bytes: &[u8]) -> Result<String, String> {
    let (text, ..) = encoding_rs::UTF_8.decode(bytes);
    let text = text.trim_end_matches('\0').replace("\r\n", "\n");
    match text.char_indices().find(|(_, c)| c.is_ascii_control() && !c.is_whitespace()) {
        None => Ok(text),
        Some((at, found)) => {
            let line = 1 + text[..at].matches('\n').count();
            Err(format!("line {line} has the control character {found:?}"))
        }
    }
}

/// The `.reqntid` of each `.entry`. Of several the last counts, as it does for the assembler.
pub(super) fn required_blocks(ptx: &str) -> RequiredBlocks {
    let mut blocks = RequiredBlocks::new();
    if !ptx.contains(".reqntid") {
        return blocks;
    }
    let (mut tokens, mut entry) = (tokens(ptx).peekable(), None);
    while let Some(token) = tokens.next() {
        match (token, entry) {
            (".entry", _) => entry = tokens.next(),
            (".reqntid", Some(name)) => {
                let mut sizes = vec![tokens.next().and_then(integer)];
                while tokens.next_if_eq(&",").is_some() {
                    sizes.push(tokens.next().and_then(integer));
                }
                sizes.resize(3, Some(1));
                if let [Some(x), Some(y), Some(z)] = sizes[..] {
                    blocks.insert(name.into(), [x, y, z]);
                }
            }
            _ => {}
        }
    }
    blocks
}

pub(crate) fn integer(word: &str) -> Option<u32> {
    let word = word.trim_end_matches('U');
    match word.as_bytes() {
        b"WARP_SZ" => Ok(32),
        [b'0', b'x' | b'X', ..] => u32::from_str_radix(&word[2..], 16),
        [b'0', b'b' | b'B', ..] => u32::from_str_radix(&word[2..], 2),
        [b'0', ..] => u32::from_str_radix(word, 8),
        _ => word.parse(),
    }
    .ok()
}

/// The words and marks of `ptx`, less its comments, strings and lines such as `#line`. A dot
/// starts a word, and needs no space before it.
pub(crate) fn tokens(mut ptx: &str) -> impl Iterator<Item = &str> {
    let is_inner = |c: char| c.is_ascii_alphanumeric() || matches!(c, '_' | '$');
    std::iter::from_fn(move || {
        loop {
            ptx = ptx.trim_start();
            let (opening_bytes, closing) = match ptx.as_bytes() {
                [b'/', b'/', ..] | [b'#', ..] => (1, "\n"),
                [b'/', b'*', ..] => (2, "*/"),
                [b'"', ..] => (1, "\""),
                _ => break,
            };
            ptx = ptx[opening_bytes..].split_once(closing)?.1;
        }
        let first = ptx.chars().next()?;
        let mut rest = &ptx[first.len_utf8()..];
        if is_inner(first) || matches!(first, '.' | '%') {
            rest = rest.trim_start_matches(is_inner);
        }
        let token;
        (token, ptx) = ptx.split_at(ptx.len() - rest.len());
        Some(token)
    })
}
