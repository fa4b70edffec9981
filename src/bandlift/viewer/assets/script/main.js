// viewer/_page.py joins these modules into one script, so top-level names must not clash.
import { startBands } from "./bands.js";
import { startChart } from "./chart.js";
import { startControls } from "./controls.js";
import { byId } from "./dom.js";
import { startFlags } from "./flags.js";
import { showFrame, startFrames } from "./frames.js";
import { startKeeping } from "./keeping.js";
import { followUndoKeys } from "./keyboard.js";
import { startMaterials } from "./materials.js";
import { startPanels } from "./panels.js";
import { startReadings } from "./readings.js";
import { startReport } from "./report.js";
import { startSpots } from "./spots.js";
import { startTheme } from "./theme.js";

try {
  startTheme();
  await showFrame(0);
  startKeeping();
  startReport();
  startFrames();
  startBands();
  startFlags();
  startSpots();
  startMaterials();
  startPanels();
  startControls();
  startChart();
  startReadings();
  followUndoKeys();
  document.body.ariaBusy = false;
} catch (error) {
  byId("summary").textContent = `This browser could not open the page: ${error.message}`;
  throw error;
}
