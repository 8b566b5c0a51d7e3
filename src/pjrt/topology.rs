//! `PJRT_TopologyDescription`: a slice to compile for, which need not be the one that runs.

use std::ffi::c_int;
use std::hash::{DefaultHasher, Hash, Hasher};

use prost::Message;
use simtpu_array::MemoryKind;
use simtpu_hlo::proto::decode;
use simtpu_runtime::{Framework, Settings};
use simtpu_status::{Result, invalid};
use simtpu_topology::{ChipConfig, Slice, SliceOptions};

use super::abi::{Given, Header, List, Query, Serialized, Subject, Text};
use super::description::{DESCRIPTIONS, Description, PjrtDescription};
use super::handles::Children;
use super::memory;
use super::named_value::{Attributes, NamedValue, Value};
use crate::ffi::raw::Lent;
use crate::ffi::{HandleMap, ambient};

pub enum PjrtTopology {}

pub static TOPOLOGIES: HandleMap<PjrtTopology, Topology> = HandleMap::new("topology");

pub const PLATFORM_NAME: &str = "tpu";

pub struct Topology {
    pub settings: Settings,
    /// Of all devices, in the slice's order.
    pub descriptions: Children<PjrtDescription, Description>,
    /// Part of the key of JAX's persistent cache, so it names the numerics that programs are compiled with.
    pub platform_version: String,
    attributes: Attributes,
}

impl Topology {
    pub fn new(settings: Settings) -> Result<Self> {
        let slice = &settings.slice;
        // PyTorch/XLA lists every attribute, and is released with a TPU library that has no such one yet.
        let memory_limit =
            (settings.framework != Framework::PyTorch).then(|| settings.hbm.unwrap_or(slice.memory_limit()));
        let descriptions = slice.devices().iter().map(|&location| Description::new(slice, location, memory_limit));
        let numerics = settings.numerics.name();
        Ok(Self {
            descriptions: Children::new(&DESCRIPTIONS, descriptions)?,
            platform_version: format!("simtpu {} with {numerics} numerics", env!("CARGO_PKG_VERSION")),
            attributes: Attributes::new([
                ("chip_bounds", Value::counts(&slice.bounds())),
                ("chips_per_host_bounds", Value::counts(&slice.chips_per_host_bounds())),
                ("num_slices", Value::count(slice.slice_count())),
            ]),
            settings,
        })
    }

    /// For the environment's settings, on `slice` if there is one.
    fn issue(slice: Option<Slice>) -> Result<*mut PjrtTopology> {
        let settings = ambient::read()?;
        settings.log_remarks();
        TOPOLOGIES.insert(Self::new(Settings {
            slice: slice.unwrap_or(settings.slice),
            framework: Framework::Jax,
            ..settings
        })?)
    }
}

/// A slice as the arguments that make it again.
#[derive(Message)]
struct SliceRecord {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(int64, repeated, tag = "2")]
    chips_per_host_bounds: Vec<i64>,
    #[prost(bool, tag = "3")]
    megacore: bool,
    #[prost(int64, tag = "4")]
    num_slices: i64,
    #[prost(int64, repeated, tag = "5")]
    wrap: Vec<i64>,
    /// Whether one process has several slices.
    #[prost(bool, tag = "6")]
    is_repeated: bool,
}

impl SliceRecord {
    fn of(slice: &Slice) -> Self {
        Self {
            name: slice.to_string(),
            chips_per_host_bounds: slice.chips_per_host_bounds().map(|chips| chips as i64).into(),
            megacore: slice.cores_per_device() > 1,
            num_slices: slice.slice_count() as i64,
            wrap: slice.wraparound().map(i64::from).into(),
            is_repeated: slice.process_count() < slice.slice_count(),
        }
    }

    fn slice(self) -> Result<Slice> {
        let chip_config = if self.megacore { ChipConfig::Megacore } else { ChipConfig::Default };
        let options = slice_options([
            ("chips_per_host_bounds".into(), Value::Integers(self.chips_per_host_bounds)),
            ("num_slices".into(), Value::Integer(self.num_slices)),
            ("wrap".into(), Value::Integers(self.wrap)),
        ])?;
        let slice = Slice::describe(&self.name, &SliceOptions { chip_config, ..options })?;
        if self.is_repeated { slice.repeated(slice.slice_count()) } else { Ok(slice) }
    }
}

fn slice_options(given: impl IntoIterator<Item = (String, Value)>) -> Result<SliceOptions> {
    let mut options = SliceOptions::default();
    for (name, value) in given {
        match (name.as_str(), &value) {
            ("chips_per_host_bounds", Value::Integers(bounds))
                if bounds.len() == 3 && bounds.iter().all(|&chips| chips > 0) =>
            {
                options.chips_per_host_bounds = Some([0, 1, 2].map(|axis| bounds[axis] as usize));
            }
            ("chip_config_name", Value::Text(config)) => options.chip_config = config.parse()?,
            ("num_slices", &Value::Integer(count @ 0..)) => options.num_slices = Some(count as usize),
            ("wrap", Value::Integers(wrap)) if wrap.len() == 3 => options.wrap = Some([0, 1, 2].map(|i| wrap[i] != 0)),
            _ => {
                return Err(invalid!(
                    "{name}={value} is no option of a topology. Those are chips_per_host_bounds (three sizes), \
                     chip_config_name (text), num_slices (a number) and wrap (three flags)"
                ));
            }
        }
    }
    Ok(options)
}

#[repr(C)]
pub struct CreateArgs {
    header: Header,
    name: Given<u8>,
    options: Given<NamedValue>,
    topology: *mut PjrtTopology,
}

pub fn create(args: &mut CreateArgs) -> Result<()> {
    // JAX also writes `v5e=1x1`.
    let name = args.name.text("topology_name")?.replacen('=', ":", 1);
    let options = args.options.options()?;
    let is_named = !(name.is_empty() && options.is_empty());
    args.topology = Topology::issue(is_named.then(|| Slice::describe(&name, &slice_options(options)?)).transpose()?)?;
    Ok(())
}

pub fn destroy(args: &mut Subject<PjrtTopology>) -> Result<()> {
    TOPOLOGIES.free(args.object)
}

pub fn platform_name(args: &mut Query<PjrtTopology, Text>) -> Result<()> {
    args.answer(&TOPOLOGIES, |_| PLATFORM_NAME.into())
}

pub fn platform_version(args: &mut Query<PjrtTopology, Text>) -> Result<()> {
    args.answer(&TOPOLOGIES, |topology| topology.platform_version.as_str().into())
}

pub fn descriptions(args: &mut Query<PjrtTopology, List<Lent<PjrtDescription>>>) -> Result<()> {
    args.answer(&TOPOLOGIES, |topology| topology.descriptions.handles().into())
}

pub fn attributes(args: &mut Query<PjrtTopology, List<NamedValue>>) -> Result<()> {
    args.answer(&TOPOLOGIES, |topology| topology.attributes.views().into())
}

pub fn memory_kind_ids(args: &mut Query<PjrtTopology, List<c_int>>) -> Result<()> {
    static IDS: [c_int; 3] = {
        let [a, b, c] = MemoryKind::ALL;
        [memory::id_of_kind(a), memory::id_of_kind(b), memory::id_of_kind(c)]
    };
    args.answer(&TOPOLOGIES, |_| IDS[..].into())
}

pub fn serialize(args: &mut Query<PjrtTopology, Serialized>) -> Result<()> {
    args.answer(&TOPOLOGIES, |topology| SliceRecord::of(&topology.settings.slice).encode_to_vec().into())
}

#[repr(C)]
pub struct DeserializeArgs {
    header: Header,
    bytes: Given<u8>,
    topology: *mut PjrtTopology,
}

pub fn deserialize(args: &mut DeserializeArgs) -> Result<()> {
    args.topology = Topology::issue(Some(decode::<SliceRecord>(args.bytes.get("serialized_topology")?)?.slice()?))?;
    Ok(())
}

pub fn fingerprint(args: &mut Query<PjrtTopology, u64>) -> Result<()> {
    args.answer(&TOPOLOGIES, |topology| {
        let mut hasher = DefaultHasher::new();
        SliceRecord::of(&topology.settings.slice).encode_to_vec().hash(&mut hasher);
        hasher.finish()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_record_makes_the_same_slice_again() {
        let several = SliceOptions { num_slices: Some(2), wrap: Some([true, false, false]), ..Default::default() };
        for slice in [
            Slice::parse("v4-32"),
            Slice::default().repeated(2),
            Slice::parse("v5p-8"),
            Slice::describe("v4:2x2x2", &several),
        ] {
            let bytes = SliceRecord::of(slice.as_ref().unwrap()).encode_to_vec();
            assert_eq!(decode(&bytes).and_then(SliceRecord::slice), slice);
        }
    }
}
