//! The text of `show()`, and the table that a notebook displays.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, StringArray};
use arrow::datatypes::{DataType, Field};
use datafusion::common::DFSchema;
use datafusion::logical_expr::{cast, col};
use rillway_sql::Catalog;
use rillway_sql::frame::Frame;

use super::Result;
use super::translator::Translator;
use crate::proto::{HtmlString, ShowString};

const LEAST_WIDTH: usize = 3;

/// The first rows of a frame, as text.
struct Sheet {
    headings: Vec<String>,
    rows: Vec<Vec<String>>,
    has_more: bool,
}

impl Translator<'_> {
    pub(super) async fn show(&self, input: &Frame, given: &ShowString) -> Result<Frame> {
        let sheet = self.sheet(input, given.num_rows, given.truncate).await?;
        let text = if given.vertical { sheet.records() } else { sheet.grid(given.truncate > 0) };
        self.only_cell("show_string", text + &sheet.footer())
    }

    pub(super) async fn html(&self, input: &Frame, given: &HtmlString) -> Result<Frame> {
        let sheet = self.sheet(input, given.num_rows, given.truncate).await?;
        let line = |tag: &str, cells: &[String]| {
            let escaped = |cell: &String| {
                cell.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
            };
            format!(
                "<tr>{}</tr>\n",
                Vec::from_iter(cells.iter().map(|it| format!("<{tag}>{}</{tag}>", escaped(it)))).concat()
            )
        };
        let rows: String = sheet.rows.iter().map(|row| line("td", row)).collect();
        let footer = sheet.footer() + if sheet.has_more { "\n" } else { "" };
        self.only_cell(
            "html_string",
            format!("<table border='1'>\n{}{rows}</table>\n{footer}", line("th", &sheet.headings)),
        )
    }

    async fn sheet(&self, input: &Frame, count: i32, truncate: i32) -> Result<Sheet> {
        let (count, longest) = (count.max(0) as usize, truncate.max(0) as usize);
        let batch = self.collect(&input.limit(0, Some(count + 1))?, "show()").await?;
        let columns = batch.columns().iter().map(|column| texts(column, &self.catalog)).collect::<Result<Vec<_>>>()?;
        let cell = |text: &str| match escaped(text) {
            text if longest == 0 || text.chars().count() <= longest => text,
            text if longest < 4 => text.chars().take(longest).collect(),
            text => text.chars().take(longest - 3).chain("...".chars()).collect(),
        };
        let row = |row: usize| columns.iter().map(|column| cell(&column[row])).collect();
        Ok(Sheet {
            headings: input.columns()?.iter().map(|column| escaped(&column.name)).collect(),
            rows: (0..batch.num_rows().min(count)).map(row).collect(),
            has_more: batch.num_rows() > count,
        })
    }

    fn only_cell(&self, name: &str, text: String) -> Result<Frame> {
        let batch = RecordBatch::try_from_iter([(name, Arc::new(StringArray::from(vec![text])) as ArrayRef)]);
        let batch = batch.map_err(rillway::Error::from)?;
        Ok(Frame::of(self.session.rows(name, batch.schema(), vec![batch])?.plan().clone()))
    }
}

impl Sheet {
    fn grid(&self, aligns_right: bool) -> String {
        let lines = || [&self.headings].into_iter().chain(&self.rows);
        let widths: Vec<_> = (0..self.headings.len()).map(|column| widest(lines().map(|line| &line[column]))).collect();
        let rule = format!("+{}+\n", Vec::from_iter(widths.iter().map(|width| "-".repeat(*width))).join("+"));
        let mut lines = lines().map(|line| {
            let cells = line.iter().zip(&widths).map(|(cell, width)| padded(cell, *width, aligns_right));
            format!("|{}|\n", Vec::from_iter(cells).join("|"))
        });
        format!("{rule}{}{rule}{}{rule}", lines.next().unwrap_or_default(), lines.collect::<String>())
    }

    fn records(&self) -> String {
        let (left, right) = (widest(&self.headings), widest(self.rows.iter().flatten()));
        let mut text = if self.rows.is_empty() && !self.has_more { "(0 rows)".to_owned() } else { String::new() };
        for (number, row) in self.rows.iter().enumerate() {
            let title = format!("-RECORD {number}");
            text += &format!("{title}{}\n", "-".repeat((left + right + 5).saturating_sub(title.len())));
            for (heading, cell) in self.headings.iter().zip(row) {
                text += &format!(" {} | {} \n", padded(heading, left, false), padded(cell, right, false));
            }
        }
        text
    }

    fn footer(&self) -> String {
        match (self.has_more, self.rows.len()) {
            (false, _) => String::new(),
            (true, 1) => "only showing top 1 row".to_owned(),
            (true, count) => format!("only showing top {count} rows"),
        }
    }
}

/// The characters of East Asian scripts take two columns of a terminal.
fn width(text: &str) -> usize {
    let is_wide = |c: char| {
        matches!(c as u32, 0x1100..=0x115F | 0x2E80..=0xA4CF | 0xAC00..=0xD7A3 | 0xF900..=0xFAFF | 0xFE10..=0xFE19)
            || matches!(c as u32, 0xFE30..=0xFE6F | 0xFF00..=0xFF60 | 0xFFE0..=0xFFE6 | 0x1_0000..)
    };
    text.chars().map(|c| 1 + usize::from(is_wide(c))).sum()
}

fn widest<'a>(cells: impl IntoIterator<Item = &'a String>) -> usize {
    cells.into_iter().map(|cell| width(cell)).fold(LEAST_WIDTH, usize::max)
}

fn padded(text: &str, to: usize, aligns_right: bool) -> String {
    let padding = " ".repeat(to - width(text));
    if aligns_right { padding + text } else { format!("{text}{padding}") }
}

fn escaped(text: &str) -> String {
    let controls = [
        ('\n', r"\n"),
        ('\r', r"\r"),
        ('\t', r"\t"),
        ('\x0c', r"\f"),
        ('\x08', r"\b"),
        ('\x0b', r"\v"),
        ('\x07', r"\a"),
    ];
    controls.into_iter().fold(text.to_owned(), |text, (control, spelled)| text.replace(control, spelled))
}

/// As a cast to a string gives them, but with `NULL` at any depth, and bytes in hexadecimal.
fn texts(values: &ArrayRef, catalog: &Catalog) -> Result<Vec<String>> {
    let rows = 0..values.len();
    let spans = |offsets: &[i32], parts: &[String], [open, close]: [char; 2]| {
        let row = |ends: &[i32]| format!("{open}{}{close}", parts[ends[0] as usize..ends[1] as usize].join(", "));
        Vec::from_iter(offsets.windows(2).map(row))
    };
    let mut shown = match values.data_type() {
        DataType::List(_) => {
            spans(values.as_list::<i32>().offsets(), &texts(values.as_list::<i32>().values(), catalog)?, ['[', ']'])
        }
        DataType::Map(..) => {
            let pairs =
                texts(values.as_map().keys(), catalog)?.into_iter().zip(texts(values.as_map().values(), catalog)?);
            spans(
                values.as_map().offsets(),
                &Vec::from_iter(pairs.map(|(key, value)| format!("{key} -> {value}"))),
                ['{', '}'],
            )
        }
        DataType::Struct(_) => {
            let fields =
                values.as_struct().columns().iter().map(|field| texts(field, catalog)).collect::<Result<Vec<_>>>()?;
            rows.map(|row| format!("{{{}}}", Vec::from_iter(fields.iter().map(|it| it[row].as_str())).join(", ")))
                .collect()
        }
        DataType::Binary => {
            let digits = |bytes: &[u8]| Vec::from_iter(bytes.iter().map(|byte| format!("{byte:02X}"))).join(" ");
            rows.map(|row| format!("[{}]", digits(values.as_binary::<i32>().value(row)))).collect()
        }
        ty => {
            let schema =
                DFSchema::from_unqualified_fields(vec![Field::new("v", ty.clone(), true)].into(), <_>::default())?;
            let batch =
                RecordBatch::try_new(schema.inner().clone(), vec![values.clone()]).map_err(rillway::Error::from)?;
            let spelled = match catalog.state().scalar_functions().get("string") {
                Some(function) => function.call(vec![col("v")]),
                None => cast(col("v"), DataType::Utf8),
            };
            let spelled =
                catalog.state().create_physical_expr(spelled, &schema)?.evaluate(&batch)?.into_array(values.len())?;
            spelled.as_string::<i32>().iter().map(|text| text.unwrap_or_default().to_owned()).collect()
        }
    };
    for (text, _) in shown.iter_mut().zip(values.logical_nulls().iter().flatten()).filter(|(_, is_valid)| !is_valid) {
        *text = "NULL".to_owned();
    }
    Ok(shown)
}
