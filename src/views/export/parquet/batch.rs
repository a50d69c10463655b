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
pub type Columns = Vec<(String, Values)>;

pub enum Values {
    Text(Vec<Option<ByteArray>>),
    Integer(Vec<Option<i64>>),
    Real(Vec<Option<f64>>),
    Flag(Vec<Option<bool>>),
}

/// A table under construction, with a row for each item.
pub struct Batch<'i, T> {
    items: &'i [T],
    pub columns: Columns,
}

impl<'i, T> Batch<'i, T> {
    pub fn new(items: &'i [T]) -> Self {
        Batch {
            items,
            columns: Vec::new(),
        }
    }

    fn with(mut self, name: &str, values: Values) -> Self {
        self.columns.push((name.to_owned(), values));
        self
    }

    pub fn text<S: AsRef<str>>(self, name: &str, of: impl Fn(&'i T) -> Option<S>) -> Self {
        // Neighbours mostly have the same text, and then share it.
        let mut last = ByteArray::from("");
        let values = self.items.iter().map(|item| {
            let text = of(item)?;
            if last.data() != text.as_ref().as_bytes() {
                last = text.as_ref().into();
            }
            Some(last.clone())
        });
        self.with(name, Values::Text(values.collect()))
    }

    /// A number that does not fit 63 bits becomes null.
    pub fn integer<N: TryInto<i64>>(self, name: &str, of: impl Fn(&'i T) -> Option<N>) -> Self {
        let values = self.items.iter().map(|item| of(item)?.try_into().ok());
        self.with(name, Values::Integer(values.collect()))
    }

    pub fn real(self, name: &str, of: impl Fn(&'i T) -> Option<f64>) -> Self {
        let values = self.items.iter().map(of).collect();
        self.with(name, Values::Real(values))
    }

    pub fn flag(self, name: &str, of: impl Fn(&'i T) -> Option<bool>) -> Self {
        let values = self.items.iter().map(of).collect();
        self.with(name, Values::Flag(values))
    }

    pub fn estimate(self, name: &str, of: impl Fn(&'i T) -> Option<Estimate>) -> Self {
        self.real(name, |item| Some(of(item)?.value))
            .real(&format!("{name}_low"), |item| Some(of(item)?.low))
            .real(&format!("{name}_high"), |item| Some(of(item)?.high))
    }
}

/// The first batch gives a file its schema.
pub struct TableFile<'o> {
    out: Option<Output<'o>>,
    writer: Option<SerializedFileWriter<Output<'o>>>,
}

impl<'o> TableFile<'o> {
    pub fn new(out: Output<'o>) -> Self {
        TableFile {
            out: Some(out),
            writer: None,
        }
    }

    pub fn append(&mut self, columns: Columns) -> Result<()> {
        if let Some(out) = self.out.take() {
            self.writer = Some(writer_for(&columns, out)?);
        }
        let is_empty = matches!(&columns[0].1, Values::Text(jobs) if jobs.is_empty());
        let Some(writer) = self.writer.as_mut().filter(|_| !is_empty) else {
            return Ok(());
        };
        let mut group = writer.next_row_group()?;
        for (_, values) in columns {
            let Some(column) = group.next_column()? else {
                break;
            };
            match values {
                Values::Text(values) => write_column::<ByteArrayType>(column, values)?,
                Values::Integer(values) => write_column::<Int64Type>(column, values)?,
                Values::Real(values) => write_column::<DoubleType>(column, values)?,
                Values::Flag(values) => write_column::<BoolType>(column, values)?,
            }
        }
        group.close().map(drop)
    }

    pub fn finish(self) -> Result<()> {
        self.writer
            .map_or(Ok(()), |writer| writer.close().map(drop))
    }
}

fn writer_for<'o>(columns: &Columns, out: Output<'o>) -> Result<SerializedFileWriter<Output<'o>>> {
    let field = |(name, values): &(String, Values)| {
        let (physical, logical) = match values {
            Values::Text(_) => (Physical::BYTE_ARRAY, Some(LogicalType::String)),
            Values::Integer(_) => (Physical::INT64, None),
            Values::Real(_) => (Physical::DOUBLE, None),
            Values::Flag(_) => (Physical::BOOLEAN, None),
        };
        let field = Type::primitive_type_builder(name, physical).with_logical_type(logical);
        field
            .with_repetition(Repetition::OPTIONAL)
            .build()
            .map(Arc::new)
    };
    let fields = columns.iter().map(field).collect::<Result<_>>()?;
    let schema = Type::group_type_builder("cyclemap")
        .with_fields(fields)
        .build()?;
    let zstd = Compression::ZSTD(ZstdLevel::default());
    let properties = WriterProperties::builder().set_compression(zstd).build();
    SerializedFileWriter::new(out, Arc::new(schema), Arc::new(properties))
}

fn write_column<D: DataType>(
    mut column: SerializedColumnWriter,
    values: Vec<Option<D::T>>,
) -> Result<()> {
    let definition_levels: Vec<i16> = values.iter().map(|value| value.is_some().into()).collect();
    let present: Vec<D::T> = values.into_iter().flatten().collect();
    column
        .typed::<D>()
        .write_batch(&present, Some(&definition_levels), None)?;
    column.close()
}
