// The build replaces each module in this folder with a bundle of what it exports.
// Google's other client, @google-cloud/storage, can neither abort a request nor use our sockets.
export { auth, storage } from "@googleapis/storage";
