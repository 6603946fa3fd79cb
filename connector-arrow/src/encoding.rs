//! How each column of a Parquet file is encoded.
//!
//! Only dictionaries and the plain encoding are used, since every reader knows those.

use std::collections::HashSet;

use parquet::{
    basic::Compression,
    file::properties::{EnabledStatistics, WriterProperties},
    schema::types::SchemaDescriptor,
};

use crate::builder::Builder;

/// A page of this size is compressed while it is still in the processor's cache.
const PAGE_SIZE: usize = 64 << 10;
/// Fewer values than this say too little about how often a column repeats itself.
const LEAST_SAMPLE: usize = 1024;
const MOST_SAMPLE: usize = 4096;

/// The settings for a file with this `schema`. `leaves` hold the first values of its columns.
pub(crate) fn properties(
    schema: &SchemaDescriptor,
    leaves: &[&Builder],
    compression: Compression,
) -> WriterProperties {
    debug_assert_eq!(schema.num_columns(), leaves.len());
    // The writer gives the index of pages only when it is closed, and a trailer is needed sooner.
    let mut properties = WriterProperties::builder()
        .set_compression(compression)
        .set_data_page_size_limit(PAGE_SIZE)
        .set_statistics_enabled(EnabledStatistics::Chunk)
        .set_offset_index_disabled(true);
    for (column, leaf) in schema.columns().iter().zip(leaves) {
        let path = column.path();
        if rarely_repeats(&leaf.first_values(MOST_SAMPLE)) {
            properties = properties.set_column_dictionary_enabled(path.clone(), false);
        }
        // A query's filter is on a row's own values, so the range of a list's items would go unused.
        if column.max_rep_level() > 0 {
            properties =
                properties.set_column_statistics_enabled(path.clone(), EnabledStatistics::None);
        }
    }
    properties.build()
}

/// The dictionary of such a column, as of ids or times, would save little room. It would outgrow the
/// processor's cache, and so cost more than all the rest of the encoding.
fn rarely_repeats(sample: &[&[u8]]) -> bool {
    if sample.len() < LEAST_SAMPLE {
        return false;
    }
    let distinct: HashSet<_> = sample.iter().collect();
    distinct.len() > sample.len() / 4 * 3
}
