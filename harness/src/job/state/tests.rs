use serde_json::json;

use super::*;
use crate::training::{Generator, Step};

/// A step whose state follows from its `number`, but for the `changes` to the named values. `noise`
/// stands for the rounding that the run has met before the step, and in it.
fn step(number: usize, noise: [u8; 2], changes: &[(&str, &str)]) -> serde_json::Value {
    let value = |name: &str, usual: String| {
        changes.iter().find(|it| it.0 == name).map_or(usual, |it| it.1.into())
    };
    let trained = |number, noise| {
        ["weights", "optimizer"]
            .map(|part| json!([part, "0", "w", format!("#{part} {number} {noise}")]))
    };
    let mut before = trained(number, noise[0]).to_vec();
    before[1][3] = value("optimizer", before[1][3].as_str().unwrap().into()).into();
    before.push(json!(["learning-rate", "lr", "`lr`", value("lr", number.to_string())]));
    let random = |at: usize| json!({"torch": at + 100 * usize::from(!value("torch", String::new()).is_empty()), "numpy": value("numpy", "0".into()).len()});
    json!({
        "optimizer": "SGD",
        "before": before,
        "after": trained(number + 1, noise[1]),
        "idle": [["weights", "ema", "`ema`", value("ema", format!("#ema {number} {}", noise[0]))],
            ["weights", "best", "`best`", value("best", "#weights 0 0".into())]],
        "calls": [{"module": "Net", "input": value("input", format!("#{number}")), "buffers": [],
            "random": random(number), "adds_to_gradients": false}],
        "random": random(number + 1),
        "gradients": [value("gradient", "1".into()).parse::<f64>().unwrap() + f64::from(noise[1]) * 1e-7],
    })
}

/// The steps from `first` up to 4. The weights at `first` have the noise `loaded`.
fn run(first: usize, loaded: u8, own: u8, changes: &[(usize, &str, &str)]) -> Vec<Process> {
    let step = |number| {
        let changes =
            Vec::from_iter(changes.iter().filter(|it| it.0 == number).map(|it| (it.1, it.2)));
        let step = step(number, [if number == first { loaded } else { own }, own], &changes);
        Step { is_first: number == first, ..serde_json::from_value(step).unwrap() }.into()
    };
    vec![Process { rank: 0, steps: (first..4).map(step).collect() }]
}

fn noisy() -> States {
    States::new(&run(0, 0, 1, &[]), &run(0, 0, 2, &[]), 0.0).unwrap()
}

fn parts(changes: &[(usize, &str, &str)]) -> Vec<Part> {
    Vec::from_iter(noisy().dropped(&run(2, 1, 3, changes)).map(|it| it.parts()).unwrap_or_default())
}

#[test]
fn noise_after_the_resume_is_no_difference_and_hides_none() {
    assert_eq!(parts(&[]), []);
    assert_eq!(parts(&[(2, "optimizer", "#other")]), [Part::Optimizer]);
    assert_eq!(parts(&[(3, "lr", "9")]), [Part::LearningRate]);
    assert_eq!(parts(&[(3, "input", "#other")]), [Part::Data]);
    assert_eq!(parts(&[(2, "gradient", "2")]), [Part::Weights]);
}

#[test]
fn only_a_generator_that_is_drawn_from_counts() {
    assert_eq!(parts(&[(2, "numpy", "other")]), []);
    let dropped = noisy().dropped(&run(2, 1, 3, &[(2, "torch", "other")])).unwrap();
    assert_eq!(dropped.details, [Detail::Generator(Generator::Torch)]);
}

#[test]
fn an_average_counts_and_a_plain_copy_does_not() {
    assert_eq!(parts(&[(2, "ema", "#other")]), [Part::Weights]);
    assert_eq!(parts(&[(2, "best", "#other")]), []);
}

#[test]
fn a_part_that_differs_later_is_kept_apart() {
    let dropped =
        noisy().dropped(&run(2, 1, 3, &[(2, "input", "#other"), (3, "lr", "9")])).unwrap();
    assert_eq!(
        (dropped.parts(), dropped.other_parts),
        ([Part::Data].into(), [Part::LearningRate].into())
    );
}

#[test]
fn a_restart_is_compared_with_the_run_that_saved_even_if_that_stopped_there() {
    let (states, restart, mut stopped) = (noisy(), run(2, 7, 8, &[]), run(0, 0, 7, &[]));
    assert!(states.dropped(&restart).unwrap().parts().contains(&Part::Weights));
    stopped[0].steps.truncate(2);
    states.add_saver(&stopped, false);
    assert_eq!(states.dropped(&restart), None);
    let forgetful = run(2, 7, 8, &[(2, "optimizer", "#other")]);
    assert_eq!(states.dropped(&forgetful).unwrap().parts(), [Part::Optimizer].into());
}

#[test]
fn a_restart_that_stops_too_soon_has_lost_its_place() {
    let mut restart = run(1, 1, 3, &[]);
    restart[0].steps.pop();
    assert_eq!(noisy().dropped(&restart).unwrap().details, [Detail::Steps { own: 2, saved: 3 }]);
}

#[test]
fn a_new_start_is_no_resume_from_a_first_step_that_left_the_weights_alone() {
    let unseeded = || {
        let mut run = run(0, 5, 6, &[]);
        for (at, weights) in [(0, [0, 0]), (1, [0, 2])] {
            let step = std::sync::Arc::get_mut(&mut run[0].steps[at]).unwrap();
            step.before[0].value = format!("#own {}", weights[0]).into();
            step.after[0].value = format!("#own {}", weights[1]).into();
        }
        run
    };
    let states = States::new(&run(0, 0, 1, &[]), &run(0, 3, 2, &[]), 0.0).unwrap();
    states.add_saver(&unseeded(), false);
    assert_eq!(states.dropped(&unseeded()), None);
}
