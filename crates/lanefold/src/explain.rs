//! A plan, for people and for tools.

use std::fmt;

use lanefold_plan::{Anchor, Choices, Combine, Group, Kind};
use serde_json::{Map, Value, json};

/// How a program runs.
#[derive(Clone, Debug)]
pub struct Explanation {
    /// The name of the machine that it was planned for.
    pub target: String,
    /// In the order that they run.
    pub kernels: Vec<KernelReport>,
}

/// How one kernel runs.
#[derive(Clone, Debug)]
pub struct KernelReport {
    /// `elementwise`, `reduction`, `fold`, `contraction` or `window`.
    pub kind: &'static str,
    /// The extent of each loop axis, and what it runs over.
    pub axes: Vec<(usize, String)>,
    /// The bytes of tensors that it has to read.
    pub bytes_read: usize,
    /// The bytes of tensors that it writes.
    pub bytes_written: usize,
    /// Its arithmetic operations, each function counted once and each multiply-add twice.
    pub operations: usize,
    /// What the scheduler decided, and why.
    pub choices: Choices,
    /// What it computes at each position.
    pub body: String,
    /// Its launches and stages, a line each.
    pub steps: Vec<String>,
    /// Its kernel IR.
    pub ir: String,
    /// Its assembly or PTX, or the program of a tile array's first core.
    pub code: String,
    /// On a tile array, its shards, memory map and estimated time.
    pub tile_array: Option<crate::tiles::Report>,
}

impl KernelReport {
    /// The parts of a report that follow from the group alone, before it is scheduled.
    pub(crate) fn new(group: &Group) -> Self {
        let kind = match group.anchor {
            Anchor::None => "elementwise",
            Anchor::Rows => "reduction",
            Anchor::Fold => "fold",
            Anchor::Contraction => "contraction",
            Anchor::Window => "window",
        };
        let operations = group.exprs.iter().map(|(id, expr)| match &expr.kind {
            Kind::Map(lanefold_graph::ScalarOp::Cast | lanefold_graph::ScalarOp::Relabel) => 0,
            Kind::Map(_) | Kind::ExpNonPositive | Kind::Window(..) => group.volume(group.exprs.axes(id)),
            Kind::Reduce { reduction, .. } => {
                let steps = if let Combine::InOrder(fold) = &reduction.combine { fold.step.outputs.len() } else { 1 };
                steps * group.volume(group.exprs.axes(id) | reduction.axes)
            }
            _ => 0,
        });
        Self {
            kind,
            axes: group.axes.iter().map(|axis| (axis.extent, axis.role.to_string())).collect(),
            bytes_read: group.bytes_read(),
            bytes_written: group.bytes_written(),
            operations: operations.fold(0, usize::saturating_add),
            choices: Choices::default(),
            body: group.to_string(),
            steps: Vec::new(),
            ir: String::new(),
            code: String::new(),
            tile_array: None,
        }
    }

    fn to_json(&self) -> Value {
        let choices = || self.choices.0.iter();
        let schedule: Map<String, Value> = choices().map(|choice| (choice.key.into(), json!(choice.value))).collect();
        let reasons: Map<String, Value> = choices().map(|choice| (choice.key.into(), json!(choice.reason))).collect();
        let mut entry = json!({
            "kind": self.kind,
            "axes": self.axes.iter().map(|(extent, role)| json!({"extent": extent, "role": role})).collect::<Value>(),
            "bytes_read": self.bytes_read,
            "bytes_written": self.bytes_written,
            "operations": self.operations,
            "schedule": schedule,
            "reasons": reasons,
            "steps": self.steps,
        });
        if let Some(report) = &self.tile_array {
            entry["tile_array"] = json!(report);
        }
        entry
    }
}

impl Explanation {
    /// The bytes of tensors that all kernels read and write.
    pub fn bytes_moved(&self) -> usize {
        self.kernels.iter().map(|kernel| kernel.bytes_read + kernel.bytes_written).sum()
    }

    /// The plan as JSON text.
    pub fn to_json(&self) -> String {
        let kernels: Value = self.kernels.iter().map(KernelReport::to_json).collect();
        json!({"target": self.target, "bytes_moved": self.bytes_moved(), "kernels": kernels}).to_string()
    }

    /// The kernel IR of every kernel.
    pub fn kernel_ir(&self) -> String {
        self.kernels.iter().map(|kernel| kernel.ir.as_str()).collect::<Vec<_>>().join("\n")
    }

    /// The assembly or PTX of every kernel.
    pub fn code(&self) -> String {
        self.kernels.iter().map(|kernel| kernel.code.as_str()).collect::<Vec<_>>().join("\n")
    }
}

impl fmt::Display for Explanation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let plural = if self.kernels.len() == 1 { "" } else { "s" };
        writeln!(f, "{} kernel{plural} on {}, moving {} bytes", self.kernels.len(), self.target, self.bytes_moved())?;
        for (number, kernel) in self.kernels.iter().enumerate() {
            let (kind, read, written) = (kernel.kind, kernel.bytes_read, kernel.bytes_written);
            writeln!(f, "\nkernel {number}: {kind}, reads {read} bytes and writes {written}")?;
            let axes =
                kernel.axes.iter().enumerate().map(|(axis, (extent, role))| format!("i{axis} < {extent} ({role})"));
            writeln!(f, "  axes: {}", axes.collect::<Vec<_>>().join(", "))?;
            for choice in &kernel.choices.0 {
                writeln!(f, "  {} = {}: {}", choice.key, choice.value, choice.reason)?;
            }
            kernel.body.lines().try_for_each(|line| writeln!(f, "    {line}"))?;
            kernel.steps.iter().try_for_each(|step| writeln!(f, "  {step}"))?;
        }
        Ok(())
    }
}
