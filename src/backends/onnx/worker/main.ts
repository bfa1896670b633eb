/** The program of an ONNX worker. */
import { configureCalls } from "./api.ts";
import { GraphServer } from "./graph-server.ts";

configureCalls();
new GraphServer();
