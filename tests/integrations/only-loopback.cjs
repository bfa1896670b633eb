// Preloaded into every Node.js process of these tests. One that is about to reach another host ends at once.
const { Socket } = require("node:net");

const { connect } = Socket.prototype;
Socket.prototype.connect = function (...args) {
  const [first, second] = args.flat();
  const host = typeof first === "object" ? (first.host ?? first.path) : second;
  if (host !== "127.0.0.1" && !host?.startsWith("/")) {
    console.error(`the tests do not reach ${host}`);
    process.exit(99);
  }
  return connect.apply(this, args);
};
