//! Buffers and sub-buffers.
//!
//! A buffer has one address for life, on every device of its context. Where the context has several
//! devices it is managed memory, which the driver moves to whichever uses it.

use std::sync::Arc;

use parking_lot::Mutex;
use strandline::{Address, MemoryKind};

use super::address_of;
use super::copy::plain;
use super::map::Mapping;
use crate::context::Context;
use crate::error::check_flags;
use crate::prelude::*;

const ACCESS: ur_mem_flags_t =
    UR_MEM_FLAG_READ_WRITE | UR_MEM_FLAG_WRITE_ONLY | UR_MEM_FLAG_READ_ONLY;
const FROM_HOST: ur_mem_flags_t =
    UR_MEM_FLAG_USE_HOST_POINTER | UR_MEM_FLAG_ALLOC_COPY_HOST_POINTER;
const FLAGS: ur_mem_flags_t = ACCESS | FROM_HOST | UR_MEM_FLAG_ALLOC_HOST_POINTER;

pub(crate) struct Buffer {
    /// Its first byte, for a kernel's argument or a copy.
    pub(crate) address: Address,
    pub(crate) bytes: usize,
    pub(crate) context: Ref<Context>,
    /// Where the host sees its first byte when it is mapped, if that is fixed.
    pub(super) host: Option<Address>,
    pub(super) mappings: Mutex<Vec<Mapping>>,
    access: ur_mem_flags_t,
    pub(crate) backing: Arc<Backing>,
}

/// What keeps a buffer's memory. A recorded command shares it, and so may outlive the buffer.
pub(crate) enum Backing {
    Allocation(Ref<Context>, Address),
    Parent {
        _alive: Ref<Buffer>,
    },
    Caller,
    /// It is no buffer but an image, and has no address and no bytes.
    Image(Box<crate::image::Image>),
}

impl Drop for Backing {
    fn drop(&mut self) {
        if let Self::Allocation(context, address) = self {
            // SAFETY: no handle is left through which a later command could name the memory.
            unsafe { context.discard(*address) };
        }
    }
}

impl Buffer {
    fn new(context: &Object<Context>, address: Address, bytes: usize, backing: Backing) -> Self {
        let (context, mappings) = (context.share(), Mutex::default());
        Self {
            address,
            bytes,
            context,
            host: None,
            mappings,
            access: UR_MEM_FLAG_READ_WRITE,
            backing: Arc::new(backing),
        }
    }

    pub(crate) fn of_image(context: &Object<Context>, image: crate::image::Image) -> Self {
        Self::new(context, Address::NULL, 0, Backing::Image(image.into()))
    }

    /// The address of `bytes` from `offset` on, or `INVALID_SIZE` if they are not all inside.
    pub(crate) fn range(&self, offset: usize, bytes: usize) -> Result<Address> {
        require!(
            offset.checked_add(bytes).is_some_and(|end| end <= self.bytes),
            UR_RESULT_ERROR_INVALID_SIZE,
            "{bytes} bytes at offset {offset} pass the end of a buffer of {}",
            self.bytes
        );
        Ok(self.address.offset(offset as u64))
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        std::mem::take(self.mappings.get_mut()).into_iter().for_each(|mapping| self.end(mapping));
    }
}

/// The host pointer of a new memory object, if its flags agree.
pub(crate) fn checked_host(
    flags: ur_mem_flags_t,
    host: Option<Address>,
) -> Result<Option<Address>> {
    check_flags(flags, FLAGS)?;
    require!(
        host.is_some() == (flags & FROM_HOST != 0),
        UR_RESULT_ERROR_INVALID_HOST_PTR,
        "the flags {flags:#x} must name a host pointer exactly when one is given"
    );
    Ok(host)
}

entry_points! {
    fn urMemBufferCreate(
        context: ur_context_handle_t, flags: ur_mem_flags_t, bytes: usize,
        properties: In<ur_buffer_properties_t>, buffer: Out<ur_mem_handle_t>
    ) {
        let context = context.get()?;
        check_flags(flags, FLAGS)?;
        buffer.create(|| {
            require!(bytes > 0, UR_RESULT_ERROR_INVALID_BUFFER_SIZE, "a buffer cannot be empty");
            let host = properties.optional().and_then(|given| address_of(given.pHost).ok());
            checked_host(flags, host)?;
            let kind = match context.devices.len() {
                _ if flags & UR_MEM_FLAG_ALLOC_HOST_POINTER != 0 => MemoryKind::Pinned,
                1 => MemoryKind::Device,
                _ => MemoryKind::Managed,
            };
            let device = context.home();
            let address = context.allocate(device.host()?.pool(kind), bytes, 1, None)?;
            let backing = Backing::Allocation(context.share(), address);
            let mut buffer = Buffer::new(context, address, bytes, backing);
            buffer.access = if flags & ACCESS == 0 { buffer.access } else { flags & ACCESS };
            buffer.host = host
                .filter(|_| flags & UR_MEM_FLAG_USE_HOST_POINTER != 0)
                .or((kind == MemoryKind::Pinned).then_some(address));
            if let Some(host) = host {
                let transfer = plain(address, host, bytes)?;
                // SAFETY: the caller's memory has `bytes`, and nothing else knows the buffer yet.
                context.run_on(device, |next| unsafe { next.copy_raw(&transfer) })?;
            }
            Ok(buffer)
        })
    }

    fn urMemBufferPartition(
        parent: ur_mem_handle_t, flags: ur_mem_flags_t, kind: ur_buffer_create_type_t,
        region: In<ur_buffer_region_t>, part: Out<ur_mem_handle_t>
    ) {
        let parent = parent.get()?;
        check_flags(flags, FLAGS)?;
        let known = kind == UR_BUFFER_CREATE_TYPE_REGION;
        require!(known, UR_RESULT_ERROR_INVALID_ENUMERATION, "there is no kind of part {kind}");
        let ur_buffer_region_t { origin, size, .. } = *region.get()?;
        part.create(|| {
            const INVALID: ur_result_t = UR_RESULT_ERROR_INVALID_BUFFER_SIZE;
            require!(size > 0, INVALID, "a buffer cannot be empty");
            let address = parent.range(origin, size).map_err(|error| error.with_code(INVALID))?;
            // SYCL asks for this of every part. It makes a read-only buffer of const host data.
            let inherits = flags == 0 || (flags == UR_MEM_FLAG_READ_WRITE && parent.host.is_some());
            let flags = if inherits { parent.access } else { flags };
            let allowed = if parent.access & UR_MEM_FLAG_READ_WRITE == 0 { parent.access } else { ACCESS };
            require!(
                flags & !allowed == 0,
                UR_RESULT_ERROR_INVALID_VALUE,
                "the flags {flags:#x} ask for more than the {allowed:#x} that the parent allows"
            );
            let backing = Backing::Parent { _alive: parent.share() };
            let mut part = Buffer::new(&parent.context, address, size, backing);
            part.host = parent.host.map(|start| start.offset(origin as u64));
            part.access = flags;
            Ok(part)
        })
    }

    /// The native handle is the address, or an image's `CUarray`.
    fn urMemGetNativeHandle(
        buffer: ur_mem_handle_t, device: ur_device_handle_t, native: Out<ur_native_handle_t>
    ) {
        let (buffer, device) = (buffer.get()?, device.optional());
        native.check()?;
        let Some(image) = buffer.image() else { return native.set(buffer.address.0 as usize) };
        device.map(|device| buffer.context.index_of(device)).transpose()?;
        native.set(image.native(device.map(|device| &**device))? as usize)
    }

    /// The buffer reaches from the address to the end of its allocation.
    fn urMemBufferCreateWithNativeHandle(
        native: ur_native_handle_t, context: ur_context_handle_t,
        properties: In<ur_mem_native_properties_t>, buffer: Out<ur_mem_handle_t>
    ) {
        let (context, address) = (context.get()?, Address(native as u64));
        buffer.create(|| {
            let Some((_, found)) = context.find_any(address) else {
                fail!(UR_RESULT_ERROR_INVALID_MEM_OBJECT, "{address:?} is in no allocation")
            };
            let owned = properties.optional().is_some_and(|given| given.isNativeHandleOwned);
            require!(
                !owned || (found.address == address && context.find(address).is_some()),
                UR_RESULT_ERROR_UNSUPPORTED_FEATURE,
                "a buffer can own only a whole USM allocation, and {address:?} starts none"
            );
            let bytes = (found.address.0 + found.bytes - address.0) as usize;
            let backing = if owned { Backing::Allocation(context.share(), address) } else { Backing::Caller };
            let mut buffer = Buffer::new(context, address, bytes, backing);
            buffer.host = (found.kind == MemoryKind::Pinned).then_some(address);
            Ok(buffer)
        })
    }

    fn urMemGetInfo(buffer: ur_mem_handle_t, name: ur_mem_info_t; info: Info) {
        let buffer = buffer.get()?;
        match name {
            UR_MEM_INFO_SIZE => info.value(buffer.image().map_or(buffer.bytes, |it| it.bytes())),
            UR_MEM_INFO_CONTEXT => info.value(buffer.context.handle()),
            UR_MEM_INFO_REFERENCE_COUNT => info.value(buffer.owners()),
            _ => info.unknown(name),
        }
    }

    fn urMemRetain(buffer: ur_mem_handle_t) {
        buffer.retain()
    }

    fn urMemRelease(buffer: ur_mem_handle_t) {
        buffer.release()
    }
}
