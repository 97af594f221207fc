//! Which back ends there are, and which device a program gets.

use std::fmt;
use std::str::FromStr;

#[cfg(feature = "hip")]
use crate::backends::hip;
#[cfg(feature = "offload")]
use crate::backends::offload;
use crate::backends::{cpu, cuda, trace};
use crate::base::locks::Mutex;
use crate::base::settings;
use crate::{Device, Error, ErrorKind, Result};

const VARIABLE: &str = "STRANDLINE_BACKEND";

/// The devices that [`Device::open`] has opened. They stay open, so that no destructor meets a
/// driver that is shutting down.
static OPEN: Mutex<Vec<(BackendKind, usize, Device)>> = Mutex::new(Vec::new());

/// The streams for which a CUDA device makes room: enough for the widest queue, and many narrow ones.
const PREPARED_STREAMS: usize = 256;

/// Fails if a variable that every device heeds cannot be honoured.
pub(super) fn check_settings() -> Result {
    crate::engine::batch::check().and_then(|()| trace::check())
}

fn shared(
    open: &[(BackendKind, usize, Device)],
    backend: BackendKind,
    ordinal: usize,
) -> Option<Device> {
    open.iter().find(|(b, o, _)| (*b, *o) == (backend, ordinal)).map(|it| it.2.clone())
}

/// A back end that is built in. Its text form is its name in `STRANDLINE_BACKEND`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum BackendKind {
    /// NVIDIA GPUs.
    Cuda,
    /// AMD GPUs. It has not run on AMD hardware, so [`Device::auto`] takes it only when it is named.
    Hip,
    /// GPUs through LLVM's liboffload. [`Device::auto`] takes it only when it is named.
    Offload,
    /// This machine's cores.
    Cpu,
}

impl BackendKind {
    /// Every back end, in order of preference.
    pub const ALL: &[Self] = &[Self::Cuda, Self::Hip, Self::Offload, Self::Cpu];

    /// How many devices it has: one or more.
    ///
    /// # Errors
    /// [`ErrorKind::NotAvailable`], saying why the back end is absent and what to do.
    pub fn device_count(self) -> Result<usize> {
        match self {
            Self::Cuda => cuda::device_count(),
            #[cfg(feature = "hip")]
            Self::Hip => hip::device_count(),
            #[cfg(not(feature = "hip"))]
            Self::Hip => Err(self.left_out()),
            #[cfg(feature = "offload")]
            Self::Offload => offload::device_count(),
            #[cfg(not(feature = "offload"))]
            Self::Offload => Err(self.left_out()),
            Self::Cpu => Ok(1),
        }
    }

    /// The back end that `STRANDLINE_BACKEND` names, if it is set.
    ///
    /// # Errors
    /// It names none.
    pub fn forced() -> Result<Option<Self>> {
        let name = settings::text(VARIABLE);
        let kind = (!name.is_empty()).then(|| name.parse::<Self>()).transpose();
        kind.map_err(|error| error.context(VARIABLE))
    }

    #[cfg(not(all(feature = "hip", feature = "offload")))]
    fn left_out(self) -> Error {
        let message = format!("strandline was built without its feature `{self}`");
        Error::new(ErrorKind::NotAvailable, message)
    }

    fn name(self) -> &'static str {
        match self {
            Self::Cuda => "cuda",
            Self::Hip => "hip",
            Self::Offload => "offload",
            Self::Cpu => "cpu",
        }
    }
}

impl fmt::Display for BackendKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for BackendKind {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let found = Self::ALL.iter().find(|kind| kind.name().eq_ignore_ascii_case(text.trim()));
        found.copied().ok_or_else(|| {
            let names: Vec<_> = Self::ALL.iter().map(|kind| kind.name()).collect();
            let message = format!("{text:?} is not a back end: they are {}", names.join(", "));
            Error::new(ErrorKind::InvalidValue, message)
        })
    }
}

impl Device {
    /// The first CUDA GPU if there is one, else the CPU. [`why_chosen`](Self::why_chosen) tells why.
    ///
    /// # Errors
    /// `STRANDLINE_BACKEND` names a back end that is unknown or absent, `STRANDLINE_TRACE` a
    /// file that cannot be written, or `STRANDLINE_BATCHING` no known setting.
    pub fn auto() -> Result<Self> {
        let (device, why) = match settings::text(VARIABLE).as_str() {
            "" => match Self::open(BackendKind::Cuda, 0) {
                Ok(gpu) => (gpu, "it is the first GPU".to_owned()),
                Err(absent) => {
                    (Self::open(BackendKind::Cpu, 0)?, format!("there is no GPU: {absent}"))
                }
            },
            name => {
                let device = name.parse().and_then(|kind| Self::open(kind, 0));
                let why = format!("{VARIABLE} is {name:?}");
                (device.map_err(|error| error.context(&why))?, why)
            }
        };
        device.note_chosen(why);
        Ok(device)
    }

    /// A device by its number. Every call gives the same one, so its buffers and events can be
    /// used together anywhere in the process.
    pub fn open(backend: BackendKind, ordinal: usize) -> Result<Self> {
        Self::open_shared(backend, ordinal, PREPARED_STREAMS)
    }

    pub(super) fn open_shared(
        backend: BackendKind,
        ordinal: usize,
        streams: usize,
    ) -> Result<Self> {
        static OPENING: parking_lot::Mutex<()> = parking_lot::Mutex::new(());
        let find = |open: &[_]| shared(open, backend, ordinal);
        if let Some(device) = find(&OPEN.lock()) {
            return Ok(device);
        }
        // Opening a GPU waits for callbacks, so a callback must not wait for its turn.
        let _turn = crate::base::role::may_block().is_ok().then(|| OPENING.lock());
        let known = find(&OPEN.lock());
        let device = known.map_or_else(|| Self::open_new(backend, ordinal, streams), Ok)?;
        let mut open = OPEN.lock();
        if let Some(first) = find(&open) {
            return Ok(first);
        }
        device.pools().note_stays_open();
        open.push((backend, ordinal, device.clone()));
        Ok(device)
    }

    /// A new device object on the same hardware, which shares no queue, buffer or CPU fault with
    /// any other, and closes when its last object goes. Tests that run in parallel want this.
    pub fn open_private(backend: BackendKind, ordinal: usize) -> Result<Self> {
        Self::open_new(backend, ordinal, PREPARED_STREAMS)
    }

    fn open_new(backend: BackendKind, ordinal: usize, streams: usize) -> Result<Self> {
        check_settings()?;
        let count = backend.device_count()?;
        if ordinal >= count {
            let message = format!("there is no {backend} device {ordinal}: the count is {count}");
            return Err(Error::new(ErrorKind::NotAvailable, message));
        }
        let open = || match backend {
            BackendKind::Cuda => cuda::open(ordinal, streams).map(Self::from_backend),
            #[cfg(feature = "hip")]
            BackendKind::Hip => hip::open(ordinal).map(Self::from_backend),
            #[cfg(not(feature = "hip"))]
            BackendKind::Hip => Err(backend.left_out()),
            #[cfg(feature = "offload")]
            BackendKind::Offload => offload::open(ordinal).map(Self::from_backend),
            #[cfg(not(feature = "offload"))]
            BackendKind::Offload => Err(backend.left_out()),
            BackendKind::Cpu => cpu::open().map(Self::from_backend),
        };
        let same_hardware = shared(&OPEN.lock(), backend, ordinal);
        same_hardware.map_or_else(open, |device| device.call_driver("open a device", open))
    }
}
