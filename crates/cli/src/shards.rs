//! Between a whole array and the shards that partitions hold.

use simtpu_array::{Array, ArrayShape, Dims, Strided, copy_strided};
use simtpu_ir::{Sharding, Tiling};
use simtpu_status::{Result, unsupported};

/// The shard of one partition, padded with zeros where the split is uneven.
pub fn split(whole: &Array, sharding: &Sharding, partition: usize) -> Result<Array> {
    let Some(tiling) = tiling_of(sharding)? else { return Ok(whole.clone()) };
    let mut shard = Array::zeroed(whole.shape().with_dims(tiling.shard_dims(whole.dims())))?;
    let target = Strided::dense(shard.shape());
    for tile in tiles(whole.shape(), tiling).filter(|tile| tile.partition == partition) {
        copy_strided(whole.element().size(), &tile.dims, shard.bytes_mut(), &target, whole.bytes(), &tile.view);
    }
    Ok(shard)
}

pub fn join<'a>(shape: &ArrayShape, sharding: &Sharding, shard_of: impl Fn(usize) -> &'a Array) -> Result<Array> {
    let Some(tiling) = tiling_of(sharding)? else {
        return Ok(shard_of(if let Sharding::Maximal(partition) = sharding { *partition } else { 0 }).clone());
    };
    let mut whole = Array::zeroed(shape.clone())?;
    for tile in tiles(shape, tiling) {
        let shard = shard_of(tile.partition);
        let source = Strided::dense(shard.shape());
        copy_strided(shape.element.size(), &tile.dims, whole.bytes_mut(), &tile.view, shard.bytes(), &source);
    }
    Ok(whole)
}

/// `None` if the array is not split.
fn tiling_of(sharding: &Sharding) -> Result<Option<&Tiling>> {
    match sharding {
        Sharding::Tiled(tiling) if !tiling.unreduced.is_empty() => {
            Err(unsupported!("an argument or result is unreduced, which no file can hold. Reduce it in the program"))
        }
        Sharding::Tiled(tiling) if sharding.splits() => Ok(Some(tiling)),
        _ => Ok(None),
    }
}

/// The part of a whole array that a partition holds, without its padding.
struct Tile {
    partition: usize,
    dims: Dims,
    view: Strided,
}

fn tiles(shape: &ArrayShape, tiling: &Tiling) -> impl Iterator<Item = Tile> {
    let sizes = tiling.shard_dims(&shape.dims);
    (0..tiling.mesh.size()).filter_map(move |position| {
        let start: Dims = tiling.tile_at(position).iter().zip(&sizes).map(|(index, size)| index * size).collect();
        let extent = |axis: usize| sizes[axis].min(shape.dims[axis].saturating_sub(start[axis]));
        let dims: Dims = (0..shape.rank()).map(extent).collect();
        let partition = tiling.mesh.partition_at(position);
        (!dims.contains(&0)).then(|| Tile { partition, dims, view: Strided::dense(shape).starting_at(&start) })
    })
}
