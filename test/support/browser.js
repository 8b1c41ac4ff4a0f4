import { chromium } from 'playwright-core';
import which from 'which';

const QUIET = ['--disable-gpu', '--disable-quic', '--disable-background-networking', '--disable-component-update'];

export const launchBrowser = () => chromium.launch({ executablePath: which.sync('chromium'), args: QUIET });
