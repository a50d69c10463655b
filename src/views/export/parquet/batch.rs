//! Columns of values, written as one row group of a Parquet file. Every column may hold nulls.

use std::io::Write;
use std::sync::Arc;

use parquet::basic::{Compression, LogicalType, Repetition, Type as Physical, ZstdLevel};
use parquet::data_type::{BoolType, ByteArray, ByteArrayType, DataType, DoubleType, Int64Type};
use parquet::errors::Result;
use parquet::file::properties::WriterProperties;
use parquet::file::writer::{SerializedColumnWriter, SerializedFileWriter};
use parquet::schema::types::Type;

use crate::estimate::Estimate;

pub type Output<'o> = &'o mut (dyn Write + Send);
type Values = Box<dyn FnOnce(&mut SerializedColumnWriter) -> Result<usize>>;

pub(crate) struct Columns {
    rows: usize,
    all: Vec<(String, Physical, Values)>,
}

/// A table under construction, with a row for each item.
pub(crate) struct Batch<'i, T> {
    items: &'i [T],
    pub columns: Columns,
}

impl<'i, T> Batch<'i, T> {
    pub(crate) fn new(items: &'i [T]) -> Self {
        let (rows, all) = (items.len(), Vec::new());
        let columns = Columns { rows, all };
        Batch { items, columns }
    }

    fn with<D: DataType>(mut self, name: &str, of: impl FnMut(&'i T) -> Option<D::T>) -> Self {
        let mut definition_levels = Vec::with_capacity(self.items.len());
        let values = self.items.iter().map(of);
        let values = values.inspect(|value| definition_levels.push(value.is_some().into()));
        let present = Vec::from_iter(values.flatten());
        let write: Values = Box::new(move |column| {
            let column = column.typed::<D>();
            column.write_batch(&present, Some(&definition_levels), None)
        });
        let column = (name.to_owned(), D::get_physical_type(), write);
        self.columns.all.push(column);
        self
    }

    pub(crate) fn text<S: AsRef<str>>(self, name: &str, of: impl Fn(&'i T) -> Option<S>) -> Self {
        // Neighbours mostly have the same text, and then share it.
        let mut last = ByteArray::from("");
        self.with::<ByteArrayType>(name, |item| {
            let text = of(item)?;
            if last.data() != text.as_ref().as_bytes() {
                last = text.as_ref().into();
            }
            Some(last.clone())
        })
    }

    /// A number that does not fit 63 bits becomes null.
    pub(crate) fn integer<N: TryInto<i64>>(
        self,
        name: &str,
        of: impl Fn(&'i T) -> Option<N>,
    ) -> Self {
        self.with::<Int64Type>(name, |item| of(item)?.try_into().ok())
    }

    pub(crate) fn real(self, name: &str, of: impl Fn(&'i T) -> Option<f64>) -> Self {
        self.with::<DoubleType>(name, of)
    }

    pub(crate) fn flag(self, name: &str, of: impl Fn(&'i T) -> Option<bool>) -> Self {
        self.with::<BoolType>(name, of)
    }

    pub(crate) fn estimate(self, name: &str, of: impl Fn(&'i T) -> Option<Estimate>) -> Self {
        self.real(name, |item| Some(of(item)?.value))
            .real(&format!("{name}_low"), |item| Some(of(item)?.low))
            .real(&format!("{name}_high"), |item| Some(of(item)?.high))
    }
}

/// The first batch gives a file its schema.
pub(crate) struct TableFile<'o> {
    out: Option<Output<'o>>,
    writer: Option<SerializedFileWriter<Output<'o>>>,
}

impl<'o> TableFile<'o> {
    pub(crate) fn new(out: Output<'o>) -> Self {
        let (out, writer) = (Some(out), None);
        TableFile { out, writer }
    }

    pub(crate) fn append(&mut self, columns: Columns) -> Result<()> {
        if let Some(out) = self.out.take() {
            self.writer = Some(writer_for(&columns, out)?);
        }
        let Some(writer) = self.writer.as_mut().filter(|_| columns.rows > 0) else {
            return Ok(());
        };
        let mut group = writer.next_row_group()?;
        for (.., write) in columns.all {
            if let Some(mut column) = group.next_column()? {
                write(&mut column)?;
                column.close()?;
            }
        }
        group.close().map(drop)
    }

    pub(crate) fn finish(self) -> Result<()> {
        self.writer.map_or(Ok(()), |it| it.close().map(drop))
    }
}

fn writer_for<'o>(columns: &Columns, out: Output<'o>) -> Result<SerializedFileWriter<Output<'o>>> {
    let fields = columns.all.iter().map(|&(ref name, physical, _)| {
        let logical = (physical == Physical::BYTE_ARRAY).then_some(LogicalType::String);
        let field = Type::primitive_type_builder(name, physical).with_logical_type(logical);
        Ok(field.with_repetition(Repetition::OPTIONAL).build()?.into())
    });
    let schema = Type::group_type_builder("cyclemap").with_fields(fields.collect::<Result<_>>()?);
    let zstd = Compression::ZSTD(ZstdLevel::default());
    let properties = WriterProperties::builder().set_compression(zstd).build();
    SerializedFileWriter::new(out, Arc::new(schema.build()?), Arc::new(properties))
}
