// Reads a list of iam-simulate's simulations, and prints the list of their verdicts.
// The one argument is the folder that the package is installed in.
const { readFileSync } = require("node:fs");
const { createRequire } = require("node:module");

const simulator = createRequire(`${process.argv[2]}/`)("@cloud-copilot/iam-simulate");

async function verdict(simulation) {
  // The checked entry point refuses a public parameter, whose ARN has no account.
  if (/^arn:aws:ssm:[^:]+::parameter\//.test(simulation.request.resource.resource)) {
    return simulator.runUnsafeSimulation(simulation, {});
  }
  const outcome = await simulator.runSimulation(simulation, {});
  return outcome.overallResult ?? `not simulated: ${JSON.stringify(outcome.errors)}`;
}

Promise.all(JSON.parse(readFileSync(0, "utf8")).map(verdict)).then((verdicts) =>
  console.log(JSON.stringify(verdicts)),
);
