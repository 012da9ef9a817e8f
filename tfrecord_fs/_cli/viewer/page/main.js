// Starts the page. Each module draws its own part whenever the state changes.

import "./records.js";
import "./status.js";
import "./features.js";
import "./detail.js";
import "./keys.js";
import { notify } from "./state.js";

notify();
