//! Runs one graph on one target, and says what is wrong with the result.

use lanefold::check::{
    Buffer, Data, Expected, Order, Tensor, Verdict, evaluate, run_guarded, seeded_inputs, varied_schedule,
};
use lanefold::{ErrorKind, Graph, Options, Program, Target, compile};
use lanefold_graph::Destination;

use crate::pages::{Edge, Fenced};

/// The thread count of each run, and the end of each buffer that touches an inaccessible page.
const RUNS: [(usize, Option<Edge>); 3] = [(1, None), (2, Some(Edge::Start)), (7, Some(Edge::End))];

#[derive(Clone)]
pub struct Case {
    pub graph: Graph,
    pub data: Data,
    /// The seed of the data.
    pub seed: u64,
    /// The seed of a forced schedule.
    pub variation: Option<u64>,
    pub targets: Vec<Target>,
}

impl Case {
    /// Whether the case proved anything, or else the text of its failure.
    pub fn run(&self) -> Result<bool, String> {
        let inputs = seeded_inputs(&self.graph, self.data, self.seed).map_err(|error| error.message)?;
        let expected = match evaluate(&self.graph, &inputs, Order::Blocked) {
            Ok(expected) => expected,
            // Shrinking may cut an index off from whatever kept it in range.
            Err(error) if error.kind == ErrorKind::Index => return Ok(false),
            Err(error) => return Err(error.message),
        };
        self.targets.iter().try_fold(true, |proved, target| {
            let program = self.compile(target).map_err(|error| format!("{error}\non {target}"))?;
            let plan = |fault| format!("{fault}\n{}", program.explain());
            Ok(judge(&program, &expected).map_err(plan)? && proved)
        })
    }

    /// The program under the varied schedule, or under the scheduler's own if there is none or it is illegal.
    fn compile(&self, target: &Target) -> lanefold::Result<Program> {
        let options = Options { target: target.clone(), ..Options::default() };
        let plain = compile(self.graph.clone(), &options)?;
        let Some(seed) = self.variation else { return Ok(plain) };
        match compile(self.graph.clone(), &Options { schedule: varied_schedule(&plain, seed), ..options }) {
            Err(error) if error.kind == ErrorKind::Schedule => Ok(plain),
            varied => varied,
        }
    }
}

/// Runs `program` in each way, and requires the same right bits every time.
fn judge(program: &Program, expected: &Expected) -> Result<bool, String> {
    let mut first: Option<Vec<Tensor>> = None;
    let mut proved = true;
    for (threads, edge) in RUNS {
        lanefold::set_num_threads(threads);
        let run = |inputs: &mut [Buffer], outputs: &mut [Buffer]| match edge {
            Some(edge) => run_fenced(program, inputs, outputs, edge),
            None => run_at(program, inputs.iter_mut().map(Buffer::address), outputs.iter_mut().map(Buffer::address)),
        };
        let outcome = run_guarded(expected, program.outputs(), run).map_err(|error| error.message)?;
        match outcome.verdict {
            Verdict::Mismatch(mismatch) => return Err(format!("{mismatch}\nwith {threads} threads")),
            verdict => proved &= matches!(verdict, Verdict::Pass(_)),
        }
        if *first.get_or_insert_with(|| outcome.outputs.clone()) != outcome.outputs {
            return Err(format!("the bits with {threads} threads differ from those with one"));
        }
    }
    Ok(proved)
}

fn run_fenced(program: &Program, inputs: &mut [Buffer], outputs: &mut [Buffer], edge: Edge) -> lanefold::Result<()> {
    let alignments =
        program.graph().outputs.iter().map(|output| if output.destination == Destination::Fresh { 64 } else { 1 });
    let mut fenced_inputs: Vec<Fenced> = inputs.iter_mut().map(|buffer| Fenced::new(buffer, edge, 1)).collect();
    let mut fenced_outputs: Vec<Fenced> =
        outputs.iter_mut().zip(alignments).map(|(buffer, alignment)| Fenced::new(buffer, edge, alignment)).collect();
    run_at(program, fenced_inputs.iter_mut().map(Fenced::address), fenced_outputs.iter_mut().map(Fenced::address))?;
    let buffers = inputs.iter_mut().chain(outputs);
    fenced_inputs.iter().chain(&fenced_outputs).zip(buffers).for_each(|(fenced, buffer)| fenced.copy_to(buffer));
    Ok(())
}

fn run_at(
    program: &Program,
    inputs: impl Iterator<Item = *mut u8>,
    outputs: impl Iterator<Item = *mut u8>,
) -> lanefold::Result<()> {
    // SAFETY: both callers pass separate buffers of the program's layouts, with fresh outputs aligned.
    unsafe { program.run(&inputs.collect::<Vec<_>>(), &outputs.collect::<Vec<_>>(), lanefold::pool()) }
}
