//! The columns of one plan. Each has a number of its own, whichever nodes it passes through.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef, Schema, SchemaRef};
use culvert_connector::Result;
use datafusion::common::DFSchema;
use datafusion::execution::context::ExecutionProps;
use datafusion::logical_expr::physical_planning_context::PhysicalPlanningContext;
use datafusion::logical_expr::{Expr, ident};
use datafusion::physical_expr::create_physical_expr;
use datafusion::physical_plan::PhysicalExpr;

/// A view and a short text. No value whose size varies is taken to be smaller.
const VARIABLE_WIDTH: usize = 32;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Col(usize);

pub type Cols = BTreeSet<Col>;

impl Col {
    /// The column that an expression is, if it is one.
    pub fn of(expr: &Expr) -> Option<Self> {
        Self::named(&expr.try_as_col()?.name)
    }

    fn named(name: &str) -> Option<Self> {
        name.rsplit_once('#')?.1.parse().ok().map(Self)
    }
}

pub fn used_by<'a>(exprs: impl IntoIterator<Item = &'a Expr>) -> Cols {
    exprs.into_iter().flat_map(Expr::column_refs).filter_map(|column| Col::named(&column.name)).collect()
}

#[derive(Default)]
pub struct Columns {
    fields: Vec<FieldRef>,
    /// About how many different values each has before any filter.
    domains: Vec<f64>,
    /// About what one value of each takes in memory.
    widths: Vec<usize>,
}

impl Columns {
    pub fn add(&mut self, name: &str, data_type: DataType, domain: f64) -> Col {
        let hint = name.split('#').next().unwrap_or_default().chars().take(40).collect::<String>();
        self.widths.push(data_type.primitive_width().unwrap_or(VARIABLE_WIDTH));
        self.fields.push(Arc::new(Field::new(format!("{hint}#{}", self.fields.len()), data_type, true)));
        self.domains.push(domain);
        Col(self.fields.len() - 1)
    }

    /// A column for an expression's values.
    pub fn add_for(&mut self, name: &str, expr: &Expr) -> Result<Col> {
        let inputs = Vec::from_iter(used_by([expr]));
        let data_type = self.data_type(expr)?;
        let varying = inputs.iter().map(|&input| self.domain(input)).product();
        Ok(self.add_from(name, data_type, if expr.is_volatile() { f64::INFINITY } else { varying }, inputs))
    }

    /// A column whose values are made of those of `inputs`, and may be as large.
    pub fn add_from(
        &mut self,
        name: &str,
        data_type: DataType,
        domain: f64,
        inputs: impl IntoIterator<Item = Col>,
    ) -> Col {
        let widest = inputs.into_iter().map(|input| self.widths[input.0]).max();
        let column = self.add(name, data_type, domain);
        self.widen(column, widest.unwrap_or(0));
        column
    }

    /// Takes its values to have at least so many bytes, if their type lets them.
    pub fn widen(&mut self, column: Col, bytes: usize) {
        let data_type = self.field(column).data_type();
        if data_type.is_string() || data_type.is_binary() || data_type.is_nested() {
            self.widths[column.0] = self.widths[column.0].max(bytes);
        }
    }

    pub fn data_type(&self, expr: &Expr) -> Result<DataType> {
        if let Some(column) = Col::of(expr) {
            return Ok(self.field(column).data_type().clone());
        }
        let layout = self.layout(&Vec::from_iter(used_by([expr])))?;
        Ok(datafusion::logical_expr::ExprSchemable::get_type(expr, &layout.0)?)
    }

    pub fn field(&self, column: Col) -> &FieldRef {
        &self.fields[column.0]
    }

    pub fn domain(&self, column: Col) -> f64 {
        self.domains[column.0]
    }

    pub fn expr(&self, column: Col) -> Expr {
        ident(self.field(column).name())
    }

    pub fn schema(&self, columns: &[Col]) -> SchemaRef {
        Arc::new(Schema::new(columns.iter().map(|&column| Arc::clone(self.field(column))).collect::<Vec<_>>()))
    }

    pub fn layout(&self, columns: &[Col]) -> Result<Layout> {
        Ok(Layout(DFSchema::try_from(self.schema(columns))?))
    }

    /// About what one row takes in memory.
    pub fn width<'a>(&self, columns: impl IntoIterator<Item = &'a Col>) -> f64 {
        columns.into_iter().map(|column| self.widths[column.0]).sum::<usize>() as f64
    }
}

/// The columns of some batches, in order.
pub struct Layout(pub DFSchema);

impl Layout {
    pub fn compile(&self, expr: &Expr) -> Result<Arc<dyn PhysicalExpr>> {
        let expr = culvert_sql::short_circuit(expr.clone())?;
        Ok(create_physical_expr(&expr, &self.0, &ExecutionProps::new(), &PhysicalPlanningContext::default())?)
    }
}
