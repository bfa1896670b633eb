// The black-box tests that `npm test` leaves out for their time. Arguments go to pytest.
import { build } from "./lib/build.mjs";
import { pytest, pythonEnvironment } from "./lib/python.mjs";
import { SLOW_TESTS } from "./lib/slow-tests.mjs";

build();
pytest([...SLOW_TESTS, ...process.argv.slice(2)], pythonEnvironment("test"));
